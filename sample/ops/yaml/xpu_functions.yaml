supported:
- negate
- relu
- scale
