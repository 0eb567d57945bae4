"""From options, recipes and facts to one frozen BuildSpec."""
