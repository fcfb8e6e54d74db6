"""The registry of the paper's tables, in the order in which `cc12m reproduce all` runs them."""

from cc12m.experiments.cc3m import cc3m
from cc12m.experiments.coco import coco
from cc12m.experiments.flickr30k import flickr30k
from cc12m.experiments.locnar import locnar
from cc12m.experiments.nocaps import nocaps

TABLES = {factory.__name__: factory for factory in (nocaps, coco, locnar, cc3m, flickr30k)}
"""Maps each table's name to the function that builds its `TableSpec` from a `DataCatalog`."""
