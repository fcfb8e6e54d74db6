"""Small proxy datasets, written in the real datasets' layouts so that they use the same readers."""
