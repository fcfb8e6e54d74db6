"""The filter and rewrite rules, the batch that they operate on, and the models that they use."""
