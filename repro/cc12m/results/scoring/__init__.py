"""The result of `cc12m score`, with its tables, reports and plot."""
