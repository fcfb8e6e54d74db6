"""Measures the effect of each curation rule on the models that a pool trains."""
