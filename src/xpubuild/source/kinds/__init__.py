"""One module for each kind of source. `config/kinds.py` names them."""
