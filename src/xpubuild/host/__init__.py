"""Processes, downloads, git, packages, the sandbox and facts about this machine."""
