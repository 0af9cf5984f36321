"""Approximate a TeX formula with Unicode text, for search results, which are not typeset."""

import html
from functools import cache
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

THIN_SPACE = "\N{THIN SPACE}"
SPACED_SYMBOLS = set("=<>≤≥≠≈∼~∝→∣+")
COMBINING_ACCENTS = {
    "^": "\N{COMBINING CIRCUMFLEX ACCENT}",
    "~": "\N{COMBINING TILDE}",
    "¯": "\N{COMBINING MACRON}",
}


@cache
def convert_tex_to_text(tex: str) -> str:
    """Return HTML with ``sub`` and ``sup`` tags. It has no ASCII space, so it is one word."""
    return THIN_SPACE.join(_flatten_mathml(convert_to_element(tex)).split())


def _flatten_mathml(element: Element) -> str:
    """Return a MathML element and its descendants as one line of HTML."""
    match element.tag, [_flatten_mathml(child) for child in element]:
        case "mover", [base, accent] if accent in COMBINING_ACCENTS:
            return base + COMBINING_ACCENTS[accent]
        case "msub" | "munder", [base, subscript]:
            return f"{base}<sub>{subscript}</sub>"
        case "msup" | "mover", [base, superscript]:
            return f"{base}<sup>{superscript}</sup>"
        case "msubsup" | "munderover", [base, subscript, superscript]:
            return f"{base}<sub>{subscript}</sub><sup>{superscript}</sup>"
        case "mfrac", [numerator, denominator] if element.get("linethickness") == "0":
            return f"{numerator} choose {denominator}"
        case "mfrac", [numerator, denominator]:
            return f"{_parenthesize(numerator)}/{_parenthesize(denominator)}"
        case "msqrt", parts:
            return "√" + _parenthesize("".join(parts))
        case _, []:
            return _format_symbol(element)
        case _, parts:
            return "".join(parts)


def _parenthesize(text: str) -> str:
    return text if len(text) == 1 or text.isdigit() else f"({text})"


def _format_symbol(element: Element) -> str:
    text = html.unescape(element.text or "").removeprefix("\\")  # unknown command: use its name
    is_function = len(text) > 1 and text.isalpha()
    if text in SPACED_SYMBOLS or is_function or element.tag == "mspace":
        text = f" {text} "
    return html.escape(text, quote=False)
