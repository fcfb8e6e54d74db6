"""The curation pipelines of CC3M and CC12M, and statistics of a corpus."""
