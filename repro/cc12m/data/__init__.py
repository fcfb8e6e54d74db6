"""Reads images and captions from disk: file formats, published datasets and proxy datasets."""
