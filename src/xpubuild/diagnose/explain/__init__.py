"""Finds the root cause in a failed build's log."""
