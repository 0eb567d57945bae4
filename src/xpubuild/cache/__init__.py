"""Compiler and ocloc caches."""
