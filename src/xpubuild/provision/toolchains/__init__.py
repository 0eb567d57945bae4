"""One module for each way to get the SYCL toolchain. `config/kinds.py` names them."""
