"""A bundle on disk: the exported files, and the generations that are learned from them."""

MANIFEST = "manifest.json"
STATE = "state"  # the folder, inside a bundle unless the user names another, for what the device learns
