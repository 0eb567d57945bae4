"""From recipes and options to one frozen BuildSpec."""
