"""What someone else has built already: a nightly server's wheels and compiler cache, or a pip index's wheels."""
