"""Readers of the text formats: CSV, TSV, JSON and JSON Lines."""
