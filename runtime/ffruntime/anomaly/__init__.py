"""Models that know only what is normal: fitting that, measuring it, and saying what is odd about a sample."""
