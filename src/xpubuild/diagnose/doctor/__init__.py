"""Checks of the host, each with the fix for what it finds."""
