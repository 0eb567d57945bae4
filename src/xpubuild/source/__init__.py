"""Gets a source tree of any kind, and keeps the workdir's copy in step with it."""
