"""Putting a bundle together, checking it, and moving it into place."""
