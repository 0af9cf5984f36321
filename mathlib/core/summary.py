"""Tables and short reports, formatted for a terminal, a notebook or LaTeX."""

import html
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from mathlib._typing import Array
from mathlib.data.design import Design

LINE_WIDTH = 80
MAX_REPORT_ROWS = 25
ALIGN_LEFT = ' style="text-align:left"'
# pandas' own escaping skips tuples, and leaves < > and |, which LaTeX prints as other glyphs.
LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"}
LATEX_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
LATEX_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
# Control codes other than the newline, line separators, bidirectional overrides, and code points
# that UTF-8 or XML cannot hold. Joiners stay, because Persian and emoji are spelt with them.
CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


class Table(pd.DataFrame):
    """A DataFrame that escapes names when displayed, so that ``mass_g`` and ``50%`` stay text."""

    @property
    def _constructor(self) -> type[Table]:
        return Table

    def __repr__(self) -> str:
        return escape_control_characters(super().__repr__())

    def _repr_html_(self) -> str | None:
        markup = super()._repr_html_()  # None if the option display.notebook_repr_html is off
        return markup and escape_control_characters(markup)

    def to_latex(self, *arguments: Any, escape: bool = True, **options: Any) -> Any:
        table = pd.DataFrame(self)
        if escape:
            table = table.map(_escape_latex)
            table = table.rename(index=_escape_latex, columns=_escape_latex)
            table = table.rename_axis(index=_escape_latex, columns=_escape_latex)
            # These options refer to columns by name, so they must follow the renaming.
            if options.get("columns") is not None:
                options["columns"] = list(map(_escape_latex, options["columns"]))
            if isinstance(formatters := options.get("formatters"), dict):
                options["formatters"] = {_escape_latex(c): f for c, f in formatters.items()}
        return table.to_latex(*arguments, escape=False, **options)


class Report:
    """The printed form of a fit: a title, labelled fields, and part or all of its summary.

    ``table`` is the summary, with a row for each of ``design.terms.labels``.
    """

    def __init__(
        self, title: str, fields: dict[str, str], table: pd.DataFrame, design: Design
    ) -> None:
        self.title = _format_on_one_line(title)
        self.fields = {label: escape_control_characters(value) for label, value in fields.items()}
        self.header = ["", *table.columns]
        columns = {name: table[name].to_numpy() for name in table.columns}
        self.rows = []
        hidden_count = len(table)
        for label, indices in _select_rows(design, table):
            cells = (_format_cell(name, values[indices]) for name, values in columns.items())
            self.rows.append([_format_on_one_line(label), *cells])
            hidden_count -= len(indices) == 1
        self.footer = f"... and {hidden_count} more rows in .summary()" if hidden_count else ""

    def to_text(self) -> str:
        lines = [self.title, *self._format_field_lines(), "", *self._format_table_lines()]
        return "\n".join([*lines, self.footer]).rstrip()

    def to_html(self) -> str:
        fields = "".join(_format_html_row(value, style=ALIGN_LEFT) for value in self.fields.items())
        header = _format_html_row(self.header, tag="th")
        body = "".join(map(_format_html_row, self.rows))
        # The two classes stop MathJax from reading a name with $ signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self.title)}</b>'
            f'<table class="dataframe">{fields}</table>'
            f'<table class="dataframe"><thead>{header}</thead><tbody>{body}</tbody></table>'
            f"{self.footer}</div>"
        )

    def _format_field_lines(self) -> Iterator[str]:
        indent = max(map(len, self.fields)) + 2
        for label, value in self.fields.items():
            line = label.ljust(indent) + value
            yield from textwrap.wrap(line, LINE_WIDTH, subsequent_indent=" " * indent)

    def _format_table_lines(self) -> Iterator[str]:
        rows = [self.header, *self.rows]
        columns = zip(*rows, strict=True)
        label_width, *widths = (max(map(_measure_width, column)) for column in columns)
        for label, *cells in rows:
            padding = " " * (label_width - _measure_width(label))
            yield "  ".join([label + padding, *map(str.rjust, cells, widths, strict=True)])


def escape_control_characters(value: object) -> str:
    """Return ``str(value)``, with each control character written as its Python escape sequence."""
    return CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(value))


def format_number(x: float, format_spec: str) -> str:
    """Return ``format(x, format_spec)``, but with no exponent below 1e9: 36928, not 3.693e+04."""
    text = format(x, format_spec).rstrip(".")
    return f"{x:.0f}" if "e+" in text and abs(x) < 1e9 else text


def format_range(values: Array) -> str:
    """Return "min to max", or one number if all ``values`` are equal."""
    if not values.size:
        return "none"
    low, high = values.min(), values.max()
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"


def _select_rows(design: Design, table: pd.DataFrame) -> Iterator[tuple[Any, Array]]:
    """Yield the label of each line of a report, and the indices of its rows in ``table``.

    To stay within ``MAX_REPORT_ROWS``, first collapse the largest terms to one line each. Then
    omit the lines with the lowest pips or, if there are no pips, the collapsed and the last lines.
    """
    terms = design.terms
    row_counts = np.bincount(terms.term_of_label, minlength=len(terms.name_list))
    is_collapsed = np.zeros(len(row_counts), dtype=bool)
    line_count = len(table)
    for term in np.argsort(-row_counts, kind="stable"):
        if line_count <= MAX_REPORT_ROWS or row_counts[term] <= 1:
            break
        is_collapsed[term] = True
        line_count -= row_counts[term] - 1

    in_collapsed_term = is_collapsed[terms.term_of_label]
    starts_term = np.diff(terms.term_of_label, prepend=-1) != 0
    first_rows = np.flatnonzero(~in_collapsed_term | starts_term)
    if "pip" in table and len(table) > MAX_REPORT_ROWS:
        first_rows = first_rows[np.argsort(-table["pip"].to_numpy()[first_rows], kind="stable")]
    elif line_count > MAX_REPORT_ROWS:
        first_rows = first_rows[np.argsort(in_collapsed_term[first_rows], kind="stable")]

    for row in first_rows[:MAX_REPORT_ROWS]:
        term = terms.term_of_label[row]
        if not is_collapsed[term]:
            yield terms.label_list[row], np.array([row])
            continue
        coding = design.reader.coding
        assert coding is not None  # only a coded term has several rows
        is_categorical = all(variable.name in coding.levels for variable in coding.terms[term])
        size = f"{row_counts[term]:,} {'levels' if is_categorical else 'slopes'}"
        yield f"{terms.name_list[term]} ({size})", row + np.arange(row_counts[term])


def _format_cell(column: str, values: Array) -> str:
    """Format one value, or the several of a collapsed term, which shows only pip and coef."""
    if column.startswith("pip"):
        return format_number(values[0], ".3f")
    if len(values) == 1:
        return format_number(values[0], "#.4g")
    if column == "coef":
        return f"{format_number(values.min(), '.3g')} to {format_number(values.max(), '.3g')}"
    return ""


def _format_html_row(cells: Iterable[str], tag: str = "td", style: str = "") -> str:
    """Return a table row whose first cell is a header, and whose others have ``tag``."""
    label, *values = map(html.escape, cells)
    markup = "".join(f"<{tag}{style}>{value}</{tag}>" for value in values)
    return f"<tr><th{ALIGN_LEFT}>{label}</th>{markup}</tr>"


def _format_on_one_line(name: Any) -> str:
    return escape_control_characters(" ".join(str(name).split()))


def _measure_width(text: str) -> int:
    """Return the terminal columns of ``text``: 2 for a wide character, 0 for a combining one."""
    wide_count = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    combining_count = sum(unicodedata.combining(c) > 0 for c in text)
    return len(text) + wide_count - combining_count


def _escape_latex(cell: Any) -> Any:
    """Escape a string, or a model's tuple of names. Return any other value unchanged."""
    if isinstance(cell, tuple):
        cell = ", ".join(map(str, cell))
    if not isinstance(cell, str):
        return cell
    text = "".join(LATEX_ESCAPES.get(c, c) for c in _format_on_one_line(cell))
    # The \\ that ends the previous row would read a leading [ or * as its own argument.
    return "{}" + text if cell.startswith(("[", "*")) else text
