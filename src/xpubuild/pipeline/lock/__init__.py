"""Writes a build's lock file, and builds what one records."""
