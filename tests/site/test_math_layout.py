"""Splitting a formula for line breaking must preserve its symbols."""

import re

import pytest
from support import REPOSITORY_ROOT, read_markdown

from _ext.math_layout import render_display
from _ext.mathjax_client import typeset_tex
from _ext.tex_splitting import BINARY_OPERATORS, FACTOR_PREFIXES, split_before_operators

CHAPTER_DIRECTORY = REPOSITORY_ROOT / "chapters"
pytestmark = pytest.mark.usefixtures("site_directory")  # the build installs MathJax


def extract_symbols(html):
    """Return the characters that are drawn, in order."""
    drawn = re.sub(r"<mjx-assistive-mml.*?</mjx-assistive-mml>|<[^>]*>", "", html, flags=re.DOTALL)
    return "".join(drawn.split())


def test_render_display_preserves_symbol_order_of_every_equation():
    pages = [*CHAPTER_DIRECTORY.glob("*.md"), *CHAPTER_DIRECTORY.glob("*.ipynb")]
    displays = [tex for page in pages for tex in read_markdown(page).split("$$")[1::2]]
    assert len(displays) > 250
    for tex in displays:
        unsplit = typeset_tex(rf"\displaystyle {tex}")
        assert extract_symbols(render_display(tex)) == extract_symbols(unsplit), tex


@pytest.mark.parametrize(
    ("tex", "expected"),
    [
        ("a + b - c", ["a ", "+ b ", "- c"]),
        ("{}+ a + b", ["{}+ a ", "+ b"]),
        ("-a = -b", ["-a = -b"]),
        (r"f(a + b) + \|y - x\| - |u - v|", ["f(a + b) ", r"+ \|y - x\| ", "- |u - v|"]),
        (r"\frac{a + b}{c} + e^{-x}", [r"\frac{a + b}{c} ", "+ e^{-x}"]),
        (
            r"\left\langle a + b \right\rangle + X^+",
            [r"\left\langle a + b \right\rangle ", "+ X^+"],
        ),
    ],
)
def test_split_before_operators_splits_only_between_top_level_terms(tex, expected):
    assert split_before_operators(tex, BINARY_OPERATORS) == expected


def test_split_before_operators_splits_only_at_unsized_top_level_slash():
    assert split_before_operators(r"(a/b)/c \Big/ d", FACTOR_PREFIXES) == ["(a/b)", r"/c \Big/ d"]


@pytest.mark.parametrize(
    ("tex", "message"),
    [
        (r"\betta = 0", "Undefined control sequence"),
        (r"\begin{aligned} a &= b &&= c &&= d \end{aligned}", "A row has the form"),
    ],
)
def test_render_display_with_invalid_tex_raises(tex, message):
    with pytest.raises(ValueError, match=message):
        render_display(tex)
