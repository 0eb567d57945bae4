"""Finds the commit that broke a test or a build."""
