"""A bundle on disk: the exported files, and the generations that are learned from them."""

MANIFEST = "manifest.json"
