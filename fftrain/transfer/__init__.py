"""Starting from a network that is already trained: an imported one, or an earlier checkpoint."""
