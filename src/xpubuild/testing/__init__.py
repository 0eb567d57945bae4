"""Runs the user's tests against a wheel, and judges a suite's report test by test."""
