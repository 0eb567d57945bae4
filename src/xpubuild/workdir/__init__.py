"""What a workdir stores about its build, and who may change it."""
