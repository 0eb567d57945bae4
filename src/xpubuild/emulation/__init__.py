"""Runs a wheel's GPU kernels on the CPU."""
