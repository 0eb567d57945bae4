"""Thin invoke tasks, and the one place where errors become exit codes."""
