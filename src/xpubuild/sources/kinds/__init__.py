"""One module for each kind of source. `spec/kinds.py` names them."""
