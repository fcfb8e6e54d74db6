import csv
import html
import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from oracles.latex import compile_latex, needs_latex


def test_markdown_escapes_names(markup_site, markup_names):
    page = MarkdownIt("commonmark").enable("table").render((markup_site / "demo-t.md").read_text())
    cells = [html.unescape(cell) for cell in re.findall("<td>([^<]*)</td>", page)]
    assert cells[1::2] == markup_names
    assert "<script" not in page


def test_csv_escapes_formulas(markup_site, markup_names):
    with (markup_site / "demo-t.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["model"].removeprefix("'") for row in rows] == markup_names
    assert not [cell for row in rows for cell in row.values() if cell.startswith("=")]
    assert [float(row["CIDEr"]) for row in rows] == [9.25, 8.25, 7.25, 6.25]


def test_latex_escapes_special_characters(markup_site):
    source = (markup_site / "demo-t.tex").read_text()
    assert r"\textless{}PERSON\textgreater{} \textbar{} 100\% snake\_case\_name &" in source
    assert r"\{a\} \textbackslash{}input \$5 \& \#1 \textasciitilde{}\textasciicircum{} &" in source


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and poppler"
)
def test_compiled_latex_shows_names_verbatim(markup_site, markup_names, tmp_path):
    preamble = (
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx,times}"
    )
    body = (markup_site / "demo-t.tex").read_text()
    (tmp_path / "a.tex").write_text(f"{preamble}\\begin{{document}}\n{body}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, check=True)
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "a.pdf", "-"], text=True)
    assert all(name in " ".join(text.replace("’", "'").split()) for name in markup_names)


@needs_latex
@pytest.mark.parametrize("class_options", ["onecolumn", "twocolumn"])
def test_latex_of_the_committed_records_fits_the_margins(site, tmp_path, class_options):
    tables = [path.read_text() for path in site.glob("*.tex")]
    scales = compile_latex("\\clearpage\n".join(tables), tmp_path, class_options)
    assert len(scales) == len(tables)
