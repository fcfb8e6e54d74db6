"""Captions image files with a pretrained or a trained model, and writes COCO results."""
