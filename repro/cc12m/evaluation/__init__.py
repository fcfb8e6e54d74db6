"""Inference with trained models, and scoring of caption files and embeddings."""
