"""Render TeX as nested HTML elements, which _static/formulas.css wraps to fit any width."""

import html
import re

from _ext.mathjax_client import typeset_tex
from _ext.tex_splitting import (
    BINARY_OPERATORS,
    FACTOR_PREFIXES,
    RELATIONS,
    iter_top_level_tokens,
    split_at_separator,
    split_before_operators,
)

# In characters of TeX. Lower limits split formulas that are easier to read whole, and higher ones
# leave fragments that overflow a phone's screen.
MAX_UNSPLIT_LENGTH = 24
MAX_UNSPLIT_INLINE_LENGTH = 40
# In order of preference: a browser breaks at a later level only if the enclosing span overflows.
BREAK_LEVELS = (RELATIONS, BINARY_OPERATORS, FACTOR_PREFIXES)
ENVIRONMENT_PATTERN = re.compile(r"\s*\\begin\{(aligned|gathered)\}(.*)\\end\{\1\}\s*", re.DOTALL)
TEXT_COMMAND_PATTERN = re.compile(r"\\text\{([^{}]*)\}")


def render_inline(tex: str) -> str:
    """Return the HTML of a formula in prose. A short one wraps to the next line as a whole."""
    return typeset_tex(tex) if len(tex) <= MAX_UNSPLIT_INLINE_LENGTH else _render_breakable(tex)


def render_display(tex: str) -> str:
    """Return the HTML of a displayed formula. An ``aligned`` environment is a derivation."""
    environment = ENVIRONMENT_PATTERN.fullmatch(tex)
    rows = split_at_separator(environment[2] if environment else tex, "\\\\")
    if environment and environment[1] == "aligned":
        return _format_element("div", "derivation", "".join(map(_render_derivation_row, rows)))
    return "".join(_format_element("div", "statement", _render_clauses(row)) for row in rows)


def _render_derivation_row(row: str) -> str:
    """Render ``left & right && reason``, in which the last two cells are optional."""
    left, right, spacer, reason, *extra_cells = [*split_at_separator(row, "&"), "", "", ""]
    if spacer.strip() or any(extra_cells):
        raise ValueError("A row has the form `left & right && reason`")
    right_class = "right continued" if right.startswith(r"\qquad") else "right"
    right = "{}" + right.removeprefix(r"\qquad")  # the empty group preserves the relation's spacing
    line = _format_element("span", "left", _render_clauses(left) if left else "")
    line += _format_element("span", right_class, _render_clauses(right))
    reason_element = _format_element("div", "reason", _render_reason(reason))
    return _format_element("div", "line", line) + reason_element


def _render_clauses(tex: str) -> str:
    r"""Render the parts that \qquad separates as spans, which stack if they do not fit a line."""
    return "".join(
        _format_element("span", "clause", _render_breakable(clause, r"\displaystyle"))
        for clause in split_at_separator(tex, r"\qquad")
    )


def _render_reason(tex: str) -> str:
    r"""Render the reason of a derivation's row. Each \text{...} becomes HTML text, so it wraps."""

    def render_math(fragment: str) -> str:
        return _render_breakable(fragment) if fragment.strip() else ""

    parts = []
    start = 0
    for token in iter_top_level_tokens(tex):
        if text_command := TEXT_COMMAND_PATTERN.match(tex, token.start()):
            parts.append(render_math(tex[start : text_command.start()]))
            parts.append(html.escape(text_command[1].replace("'", "’")))
            start = text_command.end()
    return "".join([*parts, render_math(tex[start:])])


def _render_breakable(tex: str, style: str = "", level: int = 0) -> str:
    r"""Render a formula as nested spans, between which a line may break.

    ``style`` is a command such as \displaystyle, which is applied to every span. ``level`` is the
    index in BREAK_LEVELS of the operators to split at first.
    """
    if len(tex) <= MAX_UNSPLIT_LENGTH or level == len(BREAK_LEVELS):
        return typeset_tex(f"{style} {tex}")
    first, *rest = split_before_operators(tex, BREAK_LEVELS[level])
    if not rest:
        return _render_breakable(tex, style, level + 1)
    spans = []
    # An empty group replaces the left operand, so that TeX still spaces the operator as binary.
    for part in [first, *("{}" + part for part in rest)]:
        spans.append(_format_element("span", "piece", _render_breakable(part, style, level + 1)))
        if any(token[0] == r"\textstyle" for token in iter_top_level_tokens(part)):
            style = r"\textstyle"
    return "".join(spans)


def _format_element(tag: str, css_class: str, content: str) -> str:
    return f'<{tag} class="{css_class}">{content}</{tag}>'
