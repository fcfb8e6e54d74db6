"""Result records, with their provenance, reports and plots."""

from cc12m.results.record import Estimate, Record

__all__ = ["Estimate", "Record"]
