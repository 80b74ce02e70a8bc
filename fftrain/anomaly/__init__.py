"""`fftrain --task anomaly`: networks that describe a sample, for a model that knows only what is normal."""
