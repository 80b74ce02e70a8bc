"""From a stream of sound, sensor rows or frames to events."""
