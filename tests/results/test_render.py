"""Rendering report blocks as Markdown and on the terminal."""

import html
import re

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from cc12m.results import Estimate
from cc12m.results.blocks import TableBlock
from cc12m.results.render import print_blocks, render_markdown


@settings(derandomize=True, deadline=None)
@given(st.text("a1 <>|*_`[]()!&;#~\\:/-\n", min_size=1).filter(str.strip))
@example("<script>alert(1)</script> | [link](x) ![i](y) &amp; <PERSON>")
def test_markdown_escapes_cell_text(text):
    source = render_markdown([TableBlock(["a", "b"], [[text, "end"]], range(0))])
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source)
    cells = re.findall(r"<td>([^<]*)</td>", page)
    assert [html.unescape(cell) for cell in cells] == [" ".join(text.split()), "end"]


def test_terminal_does_not_parse_markup_in_cells(capsys):
    print_blocks([TableBlock(["[red]a"], [["[bold]b[/] :dog:"]], range(0))])
    assert {"[red]a", "[bold]b[/] :dog:"} <= set(
        map(str.strip, capsys.readouterr().out.split("\n"))
    )


def test_narrow_terminal_does_not_wrap_inside_interval(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    row = ["small corpus + large corpus, fine-tuned", *["577.4 [559.3, 595.7]"] * 4]
    print_blocks([TableBlock(["Model", *["CIDEr out-of-domain"] * 4], [row], range(1, 5))])
    assert capsys.readouterr().out.count("[559.3, 595.7]") == 4


def test_markdown_bolds_only_the_requested_cells():
    table = TableBlock(["a", "b"], [["1", "2*"], ["3", "4"]], range(2), bold_cells=[(0, 1)])
    page = MarkdownIt("commonmark").enable("table").render(render_markdown([table]))
    assert re.findall(r"<strong>(.*)</strong>", page) == ["2*"]


def test_an_estimate_never_prints_negative_zero():
    estimate = Estimate(value=-0.01, low=-0.04, high=-0.0)
    assert (f"{estimate}", f"{estimate:+}") == ("0.0 [0.0, 0.0]", "+0.0 [+0.0, +0.0]")
