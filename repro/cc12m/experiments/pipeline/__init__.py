"""The cached stages from images to predictions, their plan for a table, and their scheduler."""
