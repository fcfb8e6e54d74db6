"""pycocoevalcap's `COCOEvalCap`, which computes every metric for a COCO result set."""

from collections.abc import Callable, Iterable
from typing import Any

from cc12m.cocoeval.scorers import Spice, align_captions, to_pycocoevalcap_scale
from cc12m.cocoeval.tokenization import extract_captions
from cc12m.metrics import DocumentFrequencies, Scorer, tokenize
from cc12m.metrics.align import AlignedCaptions, ImageIdMatcher
from cc12m.metrics.spice import is_spice_installed
from cc12m.metrics.unspaced_scripts import TokenizerName


class COCOEvalCap:
    """Scores the captions in `cocoRes` against the references in `coco`.

    Args:
        coco: A pycocotools `COCO` object with the reference captions.
        cocoRes: The predictions, from `coco.loadRes`.
        spice: Whether `evaluate` runs SPICE. By default it does if SPICE is installed. Otherwise
            SPICE runs when "SPICE" is first looked up in `eval` or in an image's scores.
        tokenizer: "char" scores Chinese, Japanese, Thai and similar scripts by character.
        frequencies: CIDEr's document frequencies. By default, counted on the evaluated images.

    Attributes:
        params: `params["image_id"]` lists the images to evaluate. By default, all those in `coco`.
        eval: The corpus score of each metric.
        imgToEval: For each image id, a dict with "image_id" and the image's score on each metric.
        evalImgs: The values of `imgToEval`.
    """

    def __init__(
        self,
        coco: Any,
        cocoRes: Any,
        *,
        spice: bool | None = None,
        tokenizer: TokenizerName = "ptb",
        frequencies: DocumentFrequencies | None = None,
    ) -> None:
        self.coco = coco
        self.cocoRes = cocoRes
        self.params = {"image_id": coco.getImgIds()}
        self.eval: dict[str, Any] = {}
        self.imgToEval: dict[Any, dict[str, Any]] = {}
        self.evalImgs: list[dict[str, Any]] = []
        self._run_spice = spice
        self._tokenizer = tokenizer
        self._frequencies = frequencies

    def evaluate(self) -> None:
        """Replace `eval`, `imgToEval` and `evalImgs` with new results, and print corpus scores.

        Raises:
            UserError: If an id is unknown, duplicated or missing, or a caption is invalid.
        """
        aligned = self._select_captions()
        scorer = Scorer(
            aligned.references,
            tokenizer=self._tokenizer,
            frequencies=self._frequencies,
            ids=aligned.ids,
        )
        scores_by_metric = scorer.score(aligned.predictions)

        def add_spice_scores() -> None:
            gts = dict(enumerate(map(tokenize, aligned.references)))
            res = {index: [tokens] for index, tokens in enumerate(tokenize(aligned.predictions))}
            corpus_scores["SPICE"], breakdowns = Spice().compute_score(gts, res)
            for image_scores, breakdown in zip(scores_by_image.values(), breakdowns, strict=True):
                image_scores["SPICE"] = breakdown

        corpus_scores = _LazySpiceDict(add_spice_scores, {})
        scores_by_image = {
            image_id: _LazySpiceDict(add_spice_scores, {"image_id": image_id})
            for image_id in aligned.ids
        }
        # A copy, because callers may add or remove images before SPICE runs.
        self.eval, self.imgToEval = corpus_scores, dict(scores_by_image)
        for metric, scores in scores_by_metric.items():
            value, per_image = to_pycocoevalcap_scale(scores)
            self.setEval(value, metric)
            self.setImgToEvalImgs(per_image.tolist(), aligned.ids, metric)
        self.setEvalImgs()
        # Callers such as self-critical.pytorch copy `eval.items()` before they look up "SPICE".
        if self._run_spice or (self._run_spice is None and is_spice_installed()):
            add_spice_scores()
        for metric, value in self.eval.items():
            print(f"{metric}: {value:.3f}")

    def setEval(self, score: float, method: str) -> None:
        """Store the corpus score of the metric `method` in `eval`."""
        self.eval[method] = score

    def setImgToEvalImgs(self, scores: Iterable[Any], imgIds: Iterable[Any], method: str) -> None:
        """Store the per-image scores of the metric `method` in `imgToEval`."""
        for image_id, score in zip(imgIds, scores, strict=False):
            self.imgToEval.setdefault(image_id, {"image_id": image_id})[method] = score

    def setEvalImgs(self) -> None:
        """Rebuild `evalImgs` from `imgToEval`."""
        self.evalImgs = list(self.imgToEval.values())

    def _select_captions(self) -> AlignedCaptions[Any]:
        """Return the references and predictions of the images in `params["image_id"]`."""
        references, results = self.coco.imgToAnns, self.cocoRes.imgToAnns
        matcher = ImageIdMatcher([*self.coco.getImgIds(), *references])
        # Use `get`, because indexing pycocotools' defaultdict would insert missing ids.
        gts = {
            image_id: extract_captions(image_id, references.get(image_id, []))
            for image_id in matcher.match(list(self.params["image_id"]))
        }
        is_subset = len(gts) < len(references)
        res = {
            image_id: extract_captions(image_id, results[image_id])
            for image_id, matches in zip(results, matcher.find_matches(list(results)), strict=True)
            if not is_subset or any(match in gts for match in matches)
        }
        return align_captions(gts, res)


class _LazySpiceDict(dict[str, Any]):
    """A dict of scores that runs SPICE on the first lookup of "SPICE".

    self-critical.pytorch always reads that key.
    """

    __slots__ = ("_add_spice_scores",)

    def __init__(self, add_spice_scores: Callable[[], None], items: dict[str, Any]) -> None:
        super().__init__(items)
        self._add_spice_scores = add_spice_scores

    def __missing__(self, metric: str) -> Any:
        if metric != "SPICE":
            raise KeyError(metric)
        self._add_spice_scores()
        return self[metric]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy as a plain dict, which can be checkpointed or sent between ranks."""
        return dict, (dict(self),)
