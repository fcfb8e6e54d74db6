"""Checks the code against the records in leaderboard/results. See docs/regression.md."""
