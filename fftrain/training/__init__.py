"""A run, from its settings to a finished checkpoint."""
