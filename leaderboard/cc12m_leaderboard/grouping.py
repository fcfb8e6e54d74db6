"""Groups comparable records into boards, whose titles and file names do not depend on the order."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from cc12m.files import compute_digest
from cc12m.results.external import EXTERNAL_SCALE, build_file_stem
from cc12m.results.record import CUSTOM_SCALE, Record
from cc12m_leaderboard.boards import Board, get_primary_column, get_subset_columns
from cc12m_leaderboard.discovery import RecordFile

# Real data comes first.
_SCALE_ORDER = ("paper", CUSTOM_SCALE, "flickr8k", EXTERNAL_SCALE, "demo")
_TABLE_ORDER = ("nocaps", "coco", "locnar", "cc3m", "flickr30k")


def build_boards(record_files: Sequence[RecordFile]) -> list[Board]:
    """Return the boards of `record_files`, sorted by `get_sort_key`, with unique file stems."""
    groups: dict[Hashable, list[RecordFile]] = defaultdict(list)
    for record_file in record_files:
        groups[_get_group_key(record_file.record)].append(record_file)

    boards_by_stem: dict[str, list[Board]] = defaultdict(list)
    for group in groups.values():
        for board in _split_by_signature(group):
            board.title = _choose_title(board)
            record = board.record
            name = board.title if record.scale == EXTERNAL_SCALE else record.table
            boards_by_stem[build_file_stem(f"{record.scale} {name}")].append(board)
    for stem, similar_boards in boards_by_stem.items():
        _assign_stems_and_variants(similar_boards, stem)

    boards = [board for similar_boards in boards_by_stem.values() for board in similar_boards]
    return sorted(boards, key=lambda board: (get_sort_key(board.record), board.file_stem))


def get_sort_key(record: Record) -> tuple[int, str, int]:
    """Return a key that sorts records by scale, then in the order of the paper's tables."""
    scale_index = _get_sort_index(record.scale, _SCALE_ORDER)
    return scale_index, record.scale, _get_sort_index(record.table, _TABLE_ORDER)


def _get_sort_index(name: str, order: Sequence[str]) -> int:
    """Return the index of `name` in `order`. Unknown names sort last."""
    return order.index(name) if name in order else len(order)


def _get_group_key(record: Record) -> Hashable:
    """Return a key that is equal for records of the same table, scale and evaluation sets."""
    return record.scale, record.table, frozenset(_describe_evaluation(record).items())


def _describe_evaluation(record: Record) -> dict[str, str]:
    """Return a description of each property of the evaluation that a board's records share."""
    main_set, *other_datasets = record.provenance.data
    other_set_names = {column.other_set for column in record.columns}
    other_sets = [dataset for dataset in other_datasets if dataset.name in other_set_names]
    fingerprints = ", ".join(dataset.fingerprint for dataset in [main_set, *other_sets])
    # The same references may be split into domains in different ways, or not split at all.
    subset_columns = [column for column in get_subset_columns(record) if not column.frequency_band]
    subset_sizes = sorted({(column.name, column.images) for column in subset_columns})
    subsets = ", ".join(f"{name} on {image_count:,} images" for name, image_count in subset_sizes)
    properties = {
        "fingerprints": f"evaluation data {fingerprints}",
        "subsets": subsets or "no subsets",
        "primary column": f"ranked by {get_primary_column(record).name}",
    }
    if record.scale == CUSTOM_SCALE:  # Corpora are comparable only at one model size and budget.
        properties["training"] = f"training settings {compute_digest(record.provenance.settings)}"
    return properties


def _split_by_signature(record_files: Sequence[RecordFile]) -> list[Board]:
    """Return boards in which each metric has one signature. Each keeps its records' order."""
    boards: list[Board] = []
    # Compatibility is not transitive, so the records are assigned in a canonical order.
    for record_file in sorted(record_files, key=lambda file: sorted(_get_signatures(file).items())):
        signatures = _get_signatures(record_file)
        for board in boards:
            if _are_signatures_compatible(board.metric_signatures, signatures):
                break
        else:
            board = Board()
            boards.append(board)
        board.record_files.append(record_file)
        board.metric_signatures |= signatures
    indices = {record_file: index for index, record_file in enumerate(record_files)}
    for board in boards:
        board.record_files.sort(key=indices.__getitem__)
    return boards


def _get_signatures(record_file: RecordFile) -> dict[str, str]:
    return record_file.record.provenance.metric_signatures


def _are_signatures_compatible(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    return all(first[metric] == second[metric] for metric in first.keys() & second.keys())


def _choose_title(board: Board) -> str:
    """Return the most frequent title of the board's records. Ties are broken alphabetically."""
    counts = Counter(record_file.record.title for record_file in board.record_files)
    return min(counts, key=lambda title: (-counts[title], title))


def _assign_stems_and_variants(boards: Sequence[Board], file_stem: str) -> None:
    """Give each of `boards` a unique file stem, and a `variant` that says how it differs."""
    properties = {board: _describe_board(board) for board in boards}
    values_by_key: dict[str, set[str]] = defaultdict(set)
    for board_properties in properties.values():
        for key, value in board_properties.items():
            values_by_key[key].add(value)
    for board in boards:
        differences = {
            value for key, value in properties[board].items() if len(values_by_key[key]) > 1
        }
        board.variant = "; ".join(sorted(differences))
    largest_first = sorted(boards, key=lambda board: (-len(board.record_files), board.variant))
    for number, board in enumerate(largest_first, start=1):
        board.file_stem = file_stem if number == 1 else f"{file_stem}--{number}"


def _describe_board(board: Board) -> dict[str, str]:
    """Return the properties of the board's evaluation, and the fields of its metric signatures."""
    properties = _describe_evaluation(board.record)
    for metric, signature in board.metric_signatures.items():
        for signature_field in signature.split("|"):
            field_name, _, _ = signature_field.rpartition(":")
            properties[f"{metric} {field_name}"] = signature_field
    return properties
