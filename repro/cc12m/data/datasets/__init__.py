"""The on-disk layouts of the published datasets, and the commands that download them."""
