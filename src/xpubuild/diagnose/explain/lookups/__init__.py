"""Looks up what a line names. Each module has one table, of its own name, in recipes/failures/tables/."""
