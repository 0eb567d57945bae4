"""Processes, downloads, locks, archives, and facts about this machine."""
