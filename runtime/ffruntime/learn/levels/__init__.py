"""The ways in which an update can change a network."""
