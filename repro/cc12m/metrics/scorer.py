"""Score many sets of predictions against one set of references. See docs/scoring.md."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from cc12m.errors import UserError
from cc12m.metrics import _scorer, bleu, meteor
from cc12m.metrics.caption_containers import (
    Predictions,
    References,
    list_predictions,
    list_references,
)
from cc12m.metrics.captions import (
    ImageIds,
    count_available_cores,
    prepare_captions,
    prepare_predictions,
    prepare_references,
)
from cc12m.metrics.frequencies import DocumentFrequencies, get_text_unit, resolve_frequencies
from cc12m.metrics.scores import POINTS_SCALE, FloatArray, Scores, ScoresByMetric, build_signature
from cc12m.metrics.unspaced_scripts import TokenizerName

BLEU_METRICS = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4")
METRICS = (*BLEU_METRICS, "METEOR", "ROUGE_L", "CIDEr")

# The width of CIDEr-D's length penalty, from Vedantam, Zitnick and Parikh (2015).
CIDER_SIGMA = 6.0

_ScoreFunction = Callable[[_scorer.TokenizedCaptions], dict[str, Scores]]


class Scorer:
    """Scores predictions against one set of references. It is thread-safe and picklable.

    Each metric preprocesses the references once, on its first use.

    Args:
        references: For each image, its reference captions: a list, or a dict by image id. In a
            dict, a caption may be a COCO annotation with a "caption" key.
        tokenized: Whether references and predictions are already tokens joined by spaces.
        tokenizer: "ptb" is pycocoevalcap's tokenizer. "char" also makes a token of each character
            of a script without spaces, such as Chinese, Japanese or Thai. The default is "ptb",
            except that captions which mostly need "char" are an error.
        frequencies: CIDEr's document frequencies. By default, counted on `references`.
        sigma: The width of CIDEr's length penalty, in words.
        ids: One id per image of a list of `references`. By default, the images' indices.

    Raises:
        UserError: If a caption is not a string, an image has no references, `sigma` is not
            positive, or the references need `tokenizer="char"`.

    Warns:
        ScoringWarning: If a reference has no words.
    """

    def __init__(
        self,
        references: References,
        *,
        tokenized: bool = False,
        tokenizer: TokenizerName | None = None,
        frequencies: DocumentFrequencies | None = None,
        sigma: float = CIDER_SIGMA,
        ids: ImageIds = None,
    ) -> None:
        if not sigma > 0:  # Also true for NaN.
            raise UserError(f"sigma must be positive, got {sigma}. CIDEr-D uses {CIDER_SIGMA:g}.")
        if isinstance(references, Mapping):
            if ids is not None:
                raise UserError("references is a dict, so its keys are the image ids. Omit ids.")
            ids, references = list(references), list_references(references)
        self._tokenized = bool(tokenized)
        self._tokenizer = tokenizer
        self._references = prepare_references(
            references, tokenized=self._tokenized, tokenizer=tokenizer, ids=ids
        )
        # Pickling needs the texts. They are copied, because the caller may modify its lists.
        self._reference_texts = list(map(tuple, references))
        self._ids = None if ids is None else list(ids)
        self._frequencies = frequencies
        self._sigma = sigma

    def score(self, predictions: Predictions, metrics: Sequence[str] = METRICS) -> ScoresByMetric:
        """Score one prediction per image.

        Args:
            predictions: A list of captions in the order of the references, a dict from image id
                to a caption or to a list of one, or COCO's list of results.
            metrics: Names from `METRICS`, or as `cc12m score` takes them, such as "bleu,cider".

        Returns:
            The scores of each metric, under its name in `METRICS` and in the order of `metrics`.

        Raises:
            UserError: If a metric is unknown, a caption is not a string, the predictions do not
                match the images, or CIDEr is requested for one image without `frequencies`.

        Warns:
            ScoringWarning: If CIDEr is requested for fewer than 50 images without `frequencies`.
        """
        names = resolve_metric_names(metrics)
        # The BLEU orders share one function, which must run only once.
        score_functions = dict.fromkeys(map(self._get_score_function, names))
        prepared = prepare_predictions(
            list_predictions(predictions, self._reference_texts, self._ids),
            len(self._references),
            tokenized=self._tokenized,
            tokenizer=self._tokenizer,
        )
        scores: dict[str, Scores] = {}
        for score_function in score_functions:
            scores.update(score_function(prepared))
        return ScoresByMetric({name: scores[name] for name in names}, self._ids)

    def __repr__(self) -> str:
        return f"<Scorer of {len(self._references)} images>"

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Return `self`, which is immutable, so that copies share the preprocessed references."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        native_names = ("_references", "_meteor", "_cider")
        return {name: value for name, value in vars(self).items() if name not in native_names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        texts = list(chain.from_iterable(self._reference_texts))
        captions = prepare_captions(
            texts, "references", tokenized=self._tokenized, tokenizer=self._tokenizer
        )
        counts = list(map(len, self._reference_texts))
        self._references = _scorer.TokenizedReferences.from_captions(captions, counts)

    def _get_score_function(self, name: str) -> _ScoreFunction:
        if name in BLEU_METRICS:
            return self._score_bleu
        score_functions: dict[str, _ScoreFunction] = {
            "METEOR": self._score_meteor,
            "ROUGE_L": self._score_rouge,
            "CIDEr": self._score_cider,
        }
        return score_functions[name]

    def _score_bleu(self, predictions: _scorer.TokenizedCaptions) -> dict[str, Scores]:
        statistics = _scorer.compute_bleu_statistics(
            self._references, predictions, count_available_cores()
        )
        return {
            name: Scores(
                statistics[:, : 2 + 2 * order],
                bleu.compute_bleu,
                self._build_signature(f"BLEU|n:{order}|length:closest"),
            )
            for order, name in enumerate(BLEU_METRICS, start=1)
        }

    def _score_meteor(self, predictions: _scorer.TokenizedCaptions) -> dict[str, Scores]:
        statistics = self._meteor.statistics(predictions, count_available_cores())
        signature = self._build_signature(meteor.SIGNATURE_SETTINGS)
        return {"METEOR": Scores(statistics, _compute_meteor_points, signature)}

    def _score_rouge(self, predictions: _scorer.TokenizedCaptions) -> dict[str, Scores]:
        per_image = _scorer.compute_rouge_l(self._references, predictions, count_available_cores())
        signature = self._build_signature("ROUGE-L|beta:1.2")
        return {"ROUGE_L": Scores.from_per_image(POINTS_SCALE * per_image, signature)}

    def _score_cider(self, predictions: _scorer.TokenizedCaptions) -> dict[str, Scores]:
        image_indices = np.arange(len(predictions))
        per_image = self._cider.score(predictions, image_indices, count_available_cores())
        frequency_source = self._frequencies.fingerprint if self._frequencies else "references"
        settings = f"CIDEr-D|n:4|sigma:{self._sigma:g}|df:{frequency_source}"
        signature = self._build_signature(settings)
        return {"CIDEr": Scores.from_per_image(POINTS_SCALE * per_image, signature)}

    def _build_signature(self, settings: str) -> str:
        tokenizer = "ptb" if self._tokenizer is None else self._tokenizer
        return build_signature(settings, tokenized=self._tokenized, tokenizer=tokenizer)

    @cached_property
    def _meteor(self) -> meteor.Meteor:
        return meteor.Meteor(self._references)

    @cached_property
    def _cider(self) -> _scorer.NativeCider:
        unit = get_text_unit(self._tokenizer)
        counts = resolve_frequencies(self._references, self._frequencies, unit)
        return _scorer.NativeCider(self._references, counts, self._sigma, count_available_cores())


def expand_metric_names(names: Sequence[str], known_metrics: Sequence[str] = METRICS) -> list[str]:
    """Replace each name with the `known_metrics` that begin with it, ignoring case and punctuation.

    >>> expand_metric_names(["rougeL,CIDEr-D", "bleu4", "other"])
    ['ROUGE_L', 'CIDEr', 'Bleu_4', 'other']

    Args:
        names: One string or several. Commas or spaces separate the names in a string.
        known_metrics: The names to return.

    Returns:
        The distinct names, in order. One that matches no metric is returned unchanged.
    """
    text = names if isinstance(names, str) else ",".join(map(str, names))
    expanded = []
    for name in text.replace(",", " ").split():
        prefix = _normalize_metric_name(name)
        matches = [
            metric for metric in known_metrics if _normalize_metric_name(metric).startswith(prefix)
        ]
        expanded += matches if prefix and matches else [name]
    return list(dict.fromkeys(expanded))


def resolve_metric_names(names: Sequence[str]) -> list[str]:
    """Return `expand_metric_names(names)`, or raise `UserError` if one is not in `METRICS`."""
    expanded = expand_metric_names(names)
    for name in expanded:
        if name not in METRICS:
            hint = " For SPICE, call cc12m.metrics.spice.spice." if name.upper() == "SPICE" else ""
            raise UserError(f"{name!r} is not one of the metrics {', '.join(METRICS)}.{hint}")
    return expanded


def _normalize_metric_name(name: str) -> str:
    return re.sub(r"[-_@]", "", name.lower()).replace("ciderd", "cider")


def _compute_meteor_points(statistics: FloatArray) -> FloatArray:
    return POINTS_SCALE * meteor.score(statistics)
