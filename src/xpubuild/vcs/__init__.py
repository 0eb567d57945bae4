"""Versions of file trees: git mirrors, checkouts, histories, and listings by content."""
