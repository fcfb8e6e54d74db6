"""A drop-in replacement for pycocoevalcap, with its score scale. See docs/cocoeval.md."""

import sys
from types import ModuleType

from cc12m.cocoeval.evaluation import COCOEvalCap
from cc12m.cocoeval.scorers import Bleu, Cider, Meteor, Rouge, Spice
from cc12m.cocoeval.tokenization import PTBTokenizer

__all__ = ["Bleu", "COCOEvalCap", "Cider", "Meteor", "PTBTokenizer", "Rouge", "Spice"]

# pycocoevalcap's submodules and their exports. With the same submodules here, users only have to
# replace the package name in their imports.
_SUBMODULE_EXPORTS = {
    "eval": __all__,
    "tokenizer.ptbtokenizer": ["PTBTokenizer"],
    "bleu.bleu": ["Bleu"],
    "meteor.meteor": ["Meteor"],
    "rouge.rouge": ["Rouge"],
    "cider.cider": ["Cider"],
    "spice.spice": ["Spice"],
}


def _register_submodules() -> None:
    for path, names in _SUBMODULE_EXPORTS.items():
        module = sys.modules[__name__]
        for component in path.split("."):
            parent, module = module, ModuleType(f"{module.__name__}.{component}")
            setattr(parent, component, module)
            sys.modules[module.__name__] = module
        vars(module).update({name: globals()[name] for name in names})


_register_submodules()
