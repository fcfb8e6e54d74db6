"""The datasets of each scale: opening them, their labels in reports, and the data check."""
