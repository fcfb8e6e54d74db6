"""Compiles LaTeX with pdfLaTeX, from Debian's texlive-latex-recommended."""

import re
import shutil
import subprocess

import pytest

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")

# \small is 9 pt, so this is 6 pt, the size of a footnote's superscript.
MIN_LEGIBLE_SCALE = 2 / 3

# Logs the natural width of each resized box, and the width of the line.
_PREAMBLE = r"""
\usepackage{booktabs,graphicx}
\let\originalresizebox\resizebox
\renewcommand{\resizebox}[3]{%
  \sbox0{#3}\typeout{WIDTHS \the\wd0 \space\the\linewidth}\originalresizebox{#1}{#2}{#3}}
"""


def compile_latex(body, directory, class_options=""):
    """Assert that `body` compiles inside an article's margins, and return each table's scale."""
    header = rf"\documentclass[{class_options}]{{article}}{_PREAMBLE}"
    source = f"{header}\\begin{{document}}\n{body}\\end{{document}}\n"
    (directory / "article.tex").write_text(source, "utf-8")
    command = [
        "pdflatex",
        "-halt-on-error",
        "-interaction=nonstopmode",
        "-draftmode",
        "article.tex",
    ]
    process = subprocess.run(command, cwd=directory, capture_output=True)
    log = process.stdout.decode(errors="replace")
    assert process.returncode == 0, log
    assert "Overfull" not in log, log
    widths = re.findall(r"WIDTHS ([\d.]+)pt ?([\d.]+)pt", log)
    return [min(1, float(line_width) / float(width)) for width, line_width in widths]
