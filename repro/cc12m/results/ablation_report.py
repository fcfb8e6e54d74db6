"""Build the parts of a comparison's report that are specific to an ablation."""

from collections.abc import Iterator, Sequence

from cc12m.results.blocks import Block, TableBlock
from cc12m.results.record import ClaimResult, Record, ResultColumn, RowResult, RuleEffect

_EFFECTS_DESCRIPTION = (
    "Content is the change at the baseline's size, by a random subset, and size is the rest. A "
    "star marks a difference that is significant after Holm's correction."
)


def build_effect_blocks(record: Record, columns: Sequence[ResultColumn]) -> Iterator[Block]:
    """Yield a table of effects for each of `columns`, and the changes that have no row."""
    for column in columns:
        yield build_effects_table(record, column)
    yield _EFFECTS_DESCRIPTION
    row_names = {row.name for row in record.rows}
    small_effects = [effect for effect in record.rule_effects if effect.row not in row_names]
    entries = [
        f"{effect.row}, {effect.changed_pairs:,}"
        for effect in small_effects
        if effect.changed_pairs
    ]
    if entries:
        yield f"Too few pairs changed to train a model: {'; '.join(entries)}."
    if unchanged_count := len(small_effects) - len(entries):
        yield f"Other variants of the presets that changed no pair: {unchanged_count}."


def build_effects_table(record: Record, column: ResultColumn) -> TableBlock:
    """Return each trained change's effect on the pairs kept and on the score in `column`."""
    comparisons = _index_comparisons(record, column)
    cells = []
    for effect in record.rule_effects:
        if total := comparisons.get((effect.row, effect.baseline)):
            parts = ["", ""]
            if effect.matched_row:
                content = comparisons[effect.matched_row, effect.baseline]
                size = comparisons[effect.row, effect.matched_row]
                parts = [_format_difference(content), _format_difference(size)]
            added_pairs = f"{effect.pairs - effect.baseline_pairs:+,}"
            cells.append([_describe_change(effect), added_pairs, _format_difference(total), *parts])
    header = ["Change", "Pairs", column.name, "From content", "From size"]
    return TableBlock(header, cells, numeric_columns=range(1, len(header)))


def get_preset_rows(record: Record) -> list[RowResult]:
    """Return the rows of both presets and of no filter, without variants and subsets."""
    effects = [effect for effect in record.rule_effects if not effect.is_variant]
    names = {name for effect in effects for name in (effect.row, effect.baseline)}
    return [row for row in record.rows if row.name in names]


def format_ablation_conclusion(record: Record, columns: Sequence[ResultColumn]) -> str:
    """Give, for each of `columns`, the presets' scores and the rule with the largest effect."""
    variant_effects = [effect for effect in record.rule_effects if effect.is_variant]
    preset_rows = get_preset_rows(record)
    sentences = []
    for column in columns:
        scores = (f"{row.metrics[column.name].value:.1f} with {row.name}" for row in preset_rows)
        sentences.append(f"{column.name}: {', '.join(scores)}.")
        comparisons = _index_comparisons(record, column)
        significant = [
            comparison
            for effect in variant_effects
            if (comparison := comparisons.get((effect.row, effect.baseline)))
            and comparison.verdict != "unresolved"
        ]
        if significant:
            largest = max(significant, key=lambda comparison: abs(comparison.difference.value))
            sentences.append(
                f"The largest effect of one change is {largest.difference.value:+.1f}, from "
                f"“{largest.better}”."
            )
        else:
            sentences.append("No single change has a significant effect.")
    return " ".join(sentences)


def _index_comparisons(record: Record, column: ResultColumn) -> dict[tuple[str, str], ClaimResult]:
    return {(c.better, c.worse): c for c in record.comparisons if c.column == column.name}


def _describe_change(effect: RuleEffect) -> str:
    return effect.row if effect.is_variant else f"{effect.baseline} to {effect.row}"


def _format_difference(comparison: ClaimResult) -> str:
    marker = "" if comparison.verdict == "unresolved" else " *"
    return f"{comparison.difference:+}{marker}"
