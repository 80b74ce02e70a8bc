"""The C99 library for microcontrollers. An export copies its files into one folder, so they include by bare name."""
