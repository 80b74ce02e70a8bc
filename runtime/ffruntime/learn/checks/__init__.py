"""Whether an update is needed, and whether it is safe to keep."""
