"""A network as a chip holds it: constants, programs, arena and state, and so the library's sizes."""
