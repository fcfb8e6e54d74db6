"""File discovery, column detection, and a reader for each file format."""
