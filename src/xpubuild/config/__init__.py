"""Reads what people configure: options, settings and recipes."""
