"""Chooses the rows of an ablation, and the comparisons between them."""

from cc12m.curation.ablation.pool import CuratedPairs, Pool
from cc12m.curation.ablation.pool_images import group_captions
from cc12m.curation.ablation.variants import iter_variants
from cc12m.curation.nlp.words import BoolArray
from cc12m.curation.preset import Preset
from cc12m.errors import UserError
from cc12m.experiments.comparison import Contrast
from cc12m.experiments.datasets.catalog import DataSource
from cc12m.experiments.datasets.subsets import CorpusSubset
from cc12m.results.record import CurationSummary, RuleEffect

MIN_CHANGED_FRACTION = 0.05
"""Our choice. A change to fewer of the baseline's pairs is too small to measure."""
_MIN_PRESET_PAIRS = 20  # Our choice. The smallest row limits the batch size of every row.
UNFILTERED_NAME = "no filter"


class AblationRows:
    """Collects the training sets of an ablation, and what each one is compared with.

    Args:
        pool: Has the image of each pair.
        corpus: The images of all pairs that are not held out.

    Attributes:
        subsets: The training set of each row, by name.
        contrasts: The comparisons to test.
        effects: One entry for each change, including those that have no row.
        not_applied: The reason for each rule that a preset did not apply to every pair.
    """

    def __init__(self, pool: Pool, corpus: DataSource) -> None:
        self.subsets: dict[str, CorpusSubset] = {}
        self.contrasts: list[Contrast] = []
        self.effects: list[RuleEffect] = []
        self.not_applied: dict[str, str] = {}
        self._pool = pool
        self._corpus = corpus
        self._pairs: dict[str, CuratedPairs] = {}

    def add_row(self, name: str, pairs: CuratedPairs, is_preset: bool = False) -> None:
        """Add a row that trains on `pairs`. The report shows the funnel of a preset's row."""
        input_count = len(pairs) + sum(pairs.rejected.values())
        funnel = CurationSummary(
            preset=name, input_pairs=input_count, kept_pairs=len(pairs), dropped=pairs.rejected
        )
        self._pairs[name] = pairs
        if is_preset:
            self.not_applied |= pairs.not_applied
        self.subsets[name] = CorpusSubset.create(
            self._corpus,
            name,
            f"{len(pairs):,} of the pool's {input_count:,} training pairs.",
            captions=group_captions(self._pool.image_ids, pairs.captions),
            curation=funnel if is_preset else None,
        )

    def add_change(self, name: str, pairs: CuratedPairs, baseline: str) -> None:
        """Record how `pairs` differ from those of the row `baseline`.

        Unless the row `name` exists, add it if they differ enough. If they are also more than the
        baseline's, add a random subset of as many pairs, which separates content from size.
        """
        baseline_count = len(self._pairs[baseline])
        effect = RuleEffect(
            row=name,
            baseline=baseline,
            pairs=len(pairs),
            baseline_pairs=baseline_count,
            changed_pairs=pairs.count_differences(self._pairs[baseline]),
            is_variant=name not in self.subsets,
        )
        self.effects.append(effect)
        min_change = MIN_CHANGED_FRACTION * baseline_count
        if effect.is_variant:
            if effect.changed_pairs < min_change:
                return
            self.add_row(name, pairs)
        self.contrasts.append(Contrast(name, baseline))
        if len(pairs) - baseline_count >= min_change:
            effect.matched_row = f"{name}, at {baseline}'s size"
            self.add_row(effect.matched_row, pairs.sample(baseline_count))
            self.contrasts.append(Contrast(effect.matched_row, baseline))
            self.contrasts.append(Contrast(name, effect.matched_row))


def build_rows(
    pool: Pool, corpus: DataSource, is_training: BoolArray, strict: Preset, relaxed: Preset
) -> AblationRows:
    """Return the rows of both presets, of no filter, and of each variant that changes enough pairs.

    Args:
        pool: Has the results of both presets and of their variants.
        corpus: The images of the training rows of `pool`.
        is_training: The mask of those rows.
        strict: The `cc3m` preset.
        relaxed: The `cc12m` preset.

    Raises:
        UserError: A preset keeps too few pairs to train on.
    """
    rows = AblationRows(pool, corpus)
    preset_pairs = {preset.name: pool.curate(preset, is_training) for preset in (strict, relaxed)}
    for name, pairs in preset_pairs.items():
        _check_pair_count(name, pairs)
        rows.add_row(name, pairs, is_preset=True)
    unfiltered_pairs = pool.select(is_training)
    rows.add_row(UNFILTERED_NAME, unfiltered_pairs)

    rows.add_change(relaxed.name, preset_pairs[relaxed.name], baseline=strict.name)
    rows.add_change(UNFILTERED_NAME, unfiltered_pairs, baseline=relaxed.name)
    for variant in iter_variants(strict, relaxed):
        pairs = pool.curate(variant.preset, is_training)
        rows.add_change(variant.name, pairs, baseline=variant.preset.name)
    return rows


def _check_pair_count(preset_name: str, pairs: CuratedPairs) -> None:
    if len(pairs) >= _MIN_PRESET_PAIRS:
        return
    problem = (
        f"The {preset_name} preset keeps {len(pairs)} training pairs, and an ablation needs "
        f"{_MIN_PRESET_PAIRS}."
    )
    if not pairs.rejected:
        raise UserError(f"{problem} Use a larger pool.")
    rule, count = max(pairs.rejected.items(), key=lambda item: item[1])
    raise UserError(
        f"{problem} The rule {rule} rejected the most: {count:,}. Add --skip {rule}, change its "
        "settings with --rules, or use a larger pool."
    )
