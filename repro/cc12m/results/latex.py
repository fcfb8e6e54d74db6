"""Writes a table as LaTeX that fits the line width. All text is literal."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_GREEK_LETTERS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
)
# The other capitals look like Latin letters, and have no command.
_GREEK_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
    }
    # pdfLaTeX rejects these, and ablations are often named after them. Unicode spells it "lamda".
    | {
        unicodedata.lookup(f"greek {case} letter {name.replace('mb', 'm')}"): f"$\\{name}$"
        for case, names in (("small", _GREEK_LETTERS), ("capital", _GREEK_CAPITALS))
        for name in names.split()
    }
)
# The positions where LaTeX would read an optional argument, a starred command or a ligature.
_AMBIGUOUS_POSITION_PATTERN = re.compile(r"^(?=[\[*])|(?<=-)(?=-)|(?<=')(?=')|(?<=[`!?])(?=`)")

# Widths are in digits of \small text, about 4.5 pt each. A panel fits a two-column paper's page,
# and keeps two thirds of its size when it is scaled down to the line of a one-column article.
_MAX_SINGLE_COLUMN_WIDTH = 55
_MAX_PANEL_WIDTH = 113
_COLUMN_GAP = 2
_CAPITAL_WIDTH = 1.5

# \width is the tabular's natural width, so this never enlarges it.
_SCALE_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


@dataclass(frozen=True)
class LatexCell:
    """A cell's text, with an asterisk if it `is_marked`, and a `detail` in small type below it."""

    text: str
    is_bold: bool = False
    is_marked: bool = False
    detail: str = ""


@dataclass(frozen=True)
class LatexColumn:
    """A column with one cell per row. Adjacent columns of one `group` share a header above."""

    header: str
    cells: Sequence[LatexCell]
    group: str = ""


def escape_latex(text: str) -> str:
    """Return LaTeX that prints `text` on one line. Scripts other than Latin need XeLaTeX."""
    return _AMBIGUOUS_POSITION_PATTERN.sub("{}", " ".join(text.split()).translate(_ESCAPES))


def render_latex_table(
    label_columns: Sequence[LatexColumn], score_columns: Sequence[LatexColumn], caption: str
) -> str:
    """Return a float with one booktabs tabular. It needs the packages booktabs and graphicx.

    The float is a `table` if it fits one column of a two-column paper, and otherwise a `table*`.
    Score columns that would not be legible side by side continue in further panels below.

    Args:
        label_columns: The left-aligned columns that identify a row. Each panel repeats them.
        score_columns: The right-aligned columns.
        caption: The text of the caption.
    """
    panels = _split_into_panels(label_columns, score_columns)
    is_narrow = _estimate_width([*label_columns, *score_columns]) <= _MAX_SINGLE_COLUMN_WIDTH
    environment = "table" if is_narrow else "table*"
    alignments = "l" * len(label_columns) + "r" * max(map(len, panels))
    panel_sources = ["\n".join(_iter_panel_lines([*label_columns, *panel])) for panel in panels]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        rf"\begin{{{environment}}}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{escape_latex(caption)}}}\smallskip",
        _SCALE_TO_FIT,
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        "\n\\midrule[\\heavyrulewidth]\n".join(panel_sources),
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _split_into_groups(columns: Sequence[LatexColumn]) -> list[list[LatexColumn]]:
    """Return the runs of columns that share a group. A column without one is a run of its own."""
    groups = []
    for name, members in itertools.groupby(columns, lambda column: column.group):
        if name:
            groups.append(list(members))
        else:
            groups += [[column] for column in members]
    return groups


def _estimate_width(columns: Sequence[LatexColumn]) -> float:
    width = 0.0
    for group in _split_into_groups(columns):
        cells_width = sum(map(_estimate_column_width, group))
        width += max(cells_width, _estimate_text_width(group[0].group))
    return width


def _estimate_column_width(column: LatexColumn) -> float:
    texts = [text for cell in column.cells for text in (cell.text, cell.detail)]
    return max(map(_estimate_text_width, [column.header, *texts]))


def _estimate_text_width(text: str) -> float:
    return _COLUMN_GAP + sum(_CAPITAL_WIDTH if character.isupper() else 1 for character in text)


def _split_into_panels(
    label_columns: Sequence[LatexColumn], score_columns: Sequence[LatexColumn]
) -> list[list[LatexColumn]]:
    """Fill each panel with as many whole groups of `score_columns` as fit."""
    available_width = max(_MAX_PANEL_WIDTH - _estimate_width(label_columns), _MAX_PANEL_WIDTH / 2)
    panels: list[list[LatexColumn]] = []
    for group in _split_into_groups(score_columns):
        if panels and _estimate_width(panels[-1] + group) <= available_width:
            panels[-1] += group
        else:
            panels.append(group)
    return panels


def _iter_panel_lines(columns: Sequence[LatexColumn]) -> Iterator[str]:
    if any(column.group for column in columns):
        yield from _iter_group_header_lines(columns)
    yield _join_cells([escape_latex(column.header) for column in columns])
    yield r"\midrule"
    for row in zip(*(column.cells for column in columns), strict=True):
        yield _join_cells([_render_cell(cell) for cell in row])
        if any(cell.detail for cell in row):
            yield _join_cells([_render_detail(cell) for cell in row])


def _iter_group_header_lines(columns: Sequence[LatexColumn]) -> Iterator[str]:
    headers, rules = [], []
    last_column_number = 0
    for group in _split_into_groups(columns):
        first_column_number = last_column_number + 1
        last_column_number += len(group)
        if name := group[0].group:
            headers.append(rf"\multicolumn{{{len(group)}}}{{c}}{{{escape_latex(name)}}}")
            rules.append(rf"\cmidrule(lr){{{first_column_number}-{last_column_number}}}")
        else:
            headers.append("")
    yield _join_cells(headers)
    yield "".join(rules)


def _render_cell(cell: LatexCell) -> str:
    source = escape_latex(cell.text)
    if cell.is_bold:
        source = rf"\textbf{{{source}}}"
    if cell.is_marked:
        source += r"\rlap{$^*$}"  # It has no width, so the digits of a column stay aligned.
    return source


def _render_detail(cell: LatexCell) -> str:
    return rf"{{\scriptsize {escape_latex(cell.detail)}}}" if cell.detail else ""


def _join_cells(sources: Sequence[str]) -> str:
    return " & ".join(sources) + r" \\"
