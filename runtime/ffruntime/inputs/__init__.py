"""From a raw frame, sound or row to a network's input."""
