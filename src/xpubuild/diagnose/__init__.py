"""Finds what is wrong: with a host before a build, and in a log after one."""
