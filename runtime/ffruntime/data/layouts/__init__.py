"""The ways in which a whole data set lies on disk."""
