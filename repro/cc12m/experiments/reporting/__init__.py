"""Scoring of a table's finished stages, and writing of its record, report and models."""
