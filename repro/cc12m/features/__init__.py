"""Model inputs computed from datasets: image features, tokenized captions and training batches."""
