"""One file a task, with its flags and its body. What only one task needs is imported in its body."""
