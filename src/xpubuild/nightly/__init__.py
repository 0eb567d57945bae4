"""Unattended matrix builds and their publishing."""
