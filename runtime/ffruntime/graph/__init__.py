"""Networks as lists of operations, and what both the workstation and the device do with them."""
