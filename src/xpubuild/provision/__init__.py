"""Installs what a build needs: system packages, the sandbox's root, conda packages."""
