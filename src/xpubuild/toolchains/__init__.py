"""One module for each way to get the SYCL toolchain. `spec/kinds.py` names them."""
