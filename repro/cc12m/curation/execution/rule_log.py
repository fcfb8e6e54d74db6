"""The log of the pairs that rules rejected or rewrote."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from cc12m.curation.nlp.words import BoolArray, to_numpy_mask
from cc12m.curation.rules.batch import PairBatch

REJECT_SCHEMA = pa.schema(
    {"row": pa.int64()}
    | dict.fromkeys(("file", "place", "reason", "problem", "caption", "url"), pa.string())
)
PUBLIC_REJECT_SCHEMA = pa.schema(
    [REJECT_SCHEMA.field(name) for name in ("row", "file", "place", "reason")]
)
"""The columns of rejected.csv. Rejected pairs are not masked, so it has none of their text."""
REWRITE_SCHEMA = pa.schema(
    {"row": pa.int64()} | dict.fromkeys(("file", "place", "rule", "before", "after"), pa.string())
)
_NUMERIC_LOCATION_PATTERN = r"^[a-z]+ [0-9_]+$"  # Such as "line 5" or "sample 000000007".
_FORMULA_PREFIXES = pa.array(["=", "+", "-", "@", "\t", "\r"])


@dataclass
class RuleLog:
    """Collects what the rules did to a shard. It contains unmasked text.

    Attributes:
        logs_rewrites: Whether `add_rewrites` has any effect.
        rejects: Rows with `REJECT_SCHEMA`.
        rewrites: Rows with `REWRITE_SCHEMA`.
    """

    logs_rewrites: bool = False
    rejects: list[pa.RecordBatch] = field(default_factory=list)
    rewrites: list[pa.RecordBatch] = field(default_factory=list)

    def add_rejects(
        self, batch: PairBatch, mask: BoolArray, reason: str, problems: pa.Array | None = None
    ) -> None:
        """Log the pairs that `mask` selects, with their original captions.

        Args:
            batch: The pairs that the rule received.
            mask: True for each rejected pair.
            reason: The rule's name.
            problems: One detail for each rejected pair. Defaults to the reader's `problem`.
        """
        columns = _take_columns(batch, mask, ("file", "place", "problem", "caption", "url"))
        if problems is not None:
            columns["problem"] = _escape_formulas(problems)
        columns["reason"] = pa.repeat(reason, len(columns["row"]))
        self.rejects.append(pa.record_batch(columns, schema=REJECT_SCHEMA))

    def add_rewrites(self, batch: PairBatch, new_captions: pa.Array, rule: str) -> None:
        """Log the pairs of `batch` whose captions `rule` changed to `new_captions`."""
        if not self.logs_rewrites:
            return
        mask = to_numpy_mask(pc.not_equal(batch.captions, new_captions))
        columns = _take_columns(batch, mask, ("file", "place"))
        columns["rule"] = pa.repeat(rule, len(columns["row"]))
        columns["before"] = _escape_formulas(batch.captions.filter(mask))
        columns["after"] = _escape_formulas(new_captions.filter(mask))
        self.rewrites.append(pa.record_batch(columns, schema=REWRITE_SCHEMA))


def _take_columns(
    batch: PairBatch, mask: BoolArray, text_names: tuple[str, ...]
) -> dict[str, pa.Array]:
    """Return `row` and the escaped source columns `text_names`, for the pairs in `mask`."""
    indices = batch.row_indices[mask]
    columns = {"row": batch.source["row"].take(indices)}
    for name in text_names:
        columns[name] = _escape_formulas(batch.source[name].take(indices).cast(pa.string()))
    return columns


def remove_text(rejects: pa.Table) -> pa.Table:
    """Convert `rejects` from `REJECT_SCHEMA` to `PUBLIC_REJECT_SCHEMA`.

    A `place` that is a file name or a non-numeric key becomes null, because it may contain a name.
    """
    columns = {name: rejects[name] for name in PUBLIC_REJECT_SCHEMA.names}
    is_numeric = pc.match_substring_regex(rejects["place"], _NUMERIC_LOCATION_PATTERN)
    columns["place"] = pc.if_else(is_numeric, rejects["place"], None)
    return pa.table(columns, schema=PUBLIC_REJECT_SCHEMA)


def _escape_formulas(cells: pa.Array) -> pa.Array:
    """Prefix `'` to each cell that a spreadsheet would evaluate as a formula."""
    is_formula = pc.is_in(pc.utf8_slice_codeunits(cells, 0, 1), _FORMULA_PREFIXES)
    escaped = pc.binary_join_element_wise("'", cells.filter(is_formula), "")
    return pc.replace_with_mask(cells, is_formula, escaped) if len(escaped) else cells
