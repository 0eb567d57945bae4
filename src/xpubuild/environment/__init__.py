"""What all stages share: the build's record, its environment, and ways to run and fetch."""
