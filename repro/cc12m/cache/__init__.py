"""The stage cache. Each stage is a directory named by a digest of its version and inputs.

NAME/KEY/              a finished stage
NAME/.KEY.unfinished/  a stage being built, renamed when complete
NAME/.KEY.scratch/     files needed only to resume, such as checkpoints
.ledger/               lock files and labels: see `locks.py`
"""

from cc12m.cache.stages import Cache

__all__ = ["Cache"]
