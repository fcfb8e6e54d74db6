"""Executes a preset: shards the input, runs the rules on each shard and merges the outputs."""
