"""What a test of any device's operators expects of them."""

REFERENCES = {
    "negate": lambda value: -value,
    "relu": lambda value: max(value, 0),
}
VALUES = [-2.0, 0.0, 3.0]
