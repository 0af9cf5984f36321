r"""Split TeX source into rows, into cells, and at the positions where a line may break.

A line never breaks inside brackets, so p(y \mid \beta) is not split.
"""

import re
from collections.abc import Collection, Iterator

# A sized slash such as \Big/ is one token, because the command requires its delimiter.
TOKEN_PATTERN = re.compile(r"\\\\(?:\[\w+\])?|\\[Bb]igg?/|\\[a-zA-Z]+|\\.|.", re.DOTALL)
# The change in nesting depth at each delimiter.
GROUP_DEPTH = {"{": 1, "}": -1, r"\begin": 1, r"\end": -1, r"\left": 1, r"\right": -1}
BRACKET_DEPTH = {"(": 1, ")": -1, "[": 1, "]": -1, r"\{": 1, r"\}": -1, r"\lVert": 1, r"\rVert": -1}
SYMMETRIC_DELIMITERS = {"|", r"\|"}  # the same token opens and closes

RELATIONS = {"=", "<", ">", r"\approx", r"\ge", r"\le", r"\leftarrow", r"\propto", r"\sim"}
BINARY_OPERATORS = {"+", "-", r"\cdot", r"\pm", r"\times"}
FACTOR_PREFIXES = {"/", r"\exp", r"\int", r"\prod"}
# No line breaks directly after these tokens. \dots takes its height from the token after it.
NON_OPERANDS = RELATIONS | BINARY_OPERATORS | FACTOR_PREFIXES | {r"\dots", r"\quad", ",", "^", "_"}


def iter_top_level_tokens(tex: str) -> Iterator[re.Match[str]]:
    r"""Yield the tokens that are outside all braces, environments and \left ... \right pairs."""
    depth = 0
    for token in TOKEN_PATTERN.finditer(tex):
        depth += GROUP_DEPTH.get(token[0], 0)
        if depth == 0:
            yield token


def split_at_separator(tex: str, separator: str) -> list[str]:
    """Split at each top-level token that starts with ``separator``, and drop that token."""
    matches = [token for token in iter_top_level_tokens(tex) if token[0].startswith(separator)]
    starts = [0, *(match.end() for match in matches)]
    ends = [*(match.start() for match in matches), len(tex)]
    return [tex[start:end].lstrip() for start, end in zip(starts, ends, strict=True)]


def split_before_operators(tex: str, operators: Collection[str]) -> list[str]:
    """Split before each of ``operators`` that follows an operand and is outside all brackets."""
    starts = [0]
    depth = 0
    open_delimiters: set[str] = set()
    follows_operand = False  # distinguishes a binary minus from a unary one
    for token in iter_top_level_tokens(tex):
        depth += BRACKET_DEPTH.get(token[0], 0)
        open_delimiters ^= {token[0]} & SYMMETRIC_DELIMITERS
        if token[0] in operators and follows_operand and depth == 0 and not open_delimiters:
            starts.append(token.start())
        # A leading empty group only sets the spacing of the next operator: it is not an operand.
        is_leading_group = tex[: token.end()] == "{}"
        if not (token[0].isspace() or token[0] == r"\textstyle" or is_leading_group):
            follows_operand = token[0] not in NON_OPERANDS
    return [tex[start:end] for start, end in zip(starts, [*starts[1:], len(tex)], strict=True)]
