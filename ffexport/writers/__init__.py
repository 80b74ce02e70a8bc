"""A writer per format. Each translates operations, and decides nothing."""
