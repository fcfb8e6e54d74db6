"""Tokenization and token counting for corpus statistics."""
