"""CSV files, from cells to samples."""
