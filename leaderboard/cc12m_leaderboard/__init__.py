"""Builds a static site and Markdown, LaTeX and CSV tables from records. Never imports torch."""
