"""The LaTeX writer. TeX itself checks the syntax and measures the width."""

import pytest

from cc12m.results.latex import LatexCell, LatexColumn, escape_latex, render_latex_table
from oracles.latex import MIN_LEGIBLE_SCALE, compile_latex, needs_latex

MARKUP_NAMES = ["[a] *b* --c ``d''", r"{e} \input $5 & #1 ~^ 100% f_g <h> |", "* Δλ≥0.1, naïve"]


def render_table(names, group_count, columns_per_group, detail=""):
    cells = [LatexCell("105.2", is_bold=True, is_marked=True, detail=detail)] * len(names)
    columns = [
        LatexColumn("ROUGE-L", cells, group=f"group {index}")
        for index in range(group_count)
        for _ in range(columns_per_group)
    ]
    labels = LatexColumn("[System]", [LatexCell(name) for name in names])
    return render_latex_table([labels], columns, " ".join(names))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("out-of-domain B@4", "out-of-domain B@4"),
        ("a_b 100%\n& c", r"a\_b 100\% \& c"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("[1] a--b", "{}[1] a-{}-b"),
        ("λ=1", r"$\lambda$=1"),
    ],
)
def test_only_special_characters_are_escaped(text, expected):
    assert escape_latex(text) == expected


def test_a_wide_table_is_split_between_groups_and_keeps_every_cell():
    source = render_table(["a", "b"], group_count=4, columns_per_group=7)
    assert source.count(r"\begin{tabular}") == 1
    assert source.count(r"\multicolumn{7}") == 4
    assert source.count("105.2") == 2 * 4 * 7
    assert source.count("[System]") > 1


@needs_latex
def test_tables_fit_the_margins_in_legible_type(tmp_path):
    tables = [
        render_table(MARKUP_NAMES, 1, 1),
        render_table(["a system"], 4, 2),
        render_table(["a system"], 4, 7),
        render_table(["a system"], 10, 1, detail="[100.1, 110.3]"),
    ]
    scales = compile_latex("".join(tables), tmp_path)
    assert len(scales) == len(tables)
    assert all(MIN_LEGIBLE_SCALE < scale <= 1 for scale in scales)


@needs_latex
def test_tables_fit_a_two_column_article(tmp_path):
    narrow, wide = render_table(["a system"], 1, 3), render_table(["a system"], 2, 4)
    assert r"\begin{table}" in narrow
    assert r"\begin{table*}" in wide
    assert min(compile_latex(narrow + wide, tmp_path, "twocolumn")) > 0.9


@needs_latex
def test_a_very_long_name_still_fits(tmp_path):
    assert compile_latex(render_table(["name " * 40], 1, 7), tmp_path)[0] < 0.5
