"""Frozen Hugging Face models: downloading, loading and inference."""
