"""What retrieval scoring and CLIPScore build on: embeddings, their cache and their order."""
