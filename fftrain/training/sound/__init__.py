"""Training on sound as a microphone in a room will hear it. All of it works on the bands' powers, with no FFT."""
