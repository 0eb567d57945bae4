"""One whole build: resolve refs, check the host, plan, run, explain a failure."""
