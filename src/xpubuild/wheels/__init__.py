"""What happens to a packed wheel: looking inside, bundling the runtime, publishing."""
