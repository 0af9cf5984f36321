"""Convert resolved doctree nodes to Markdown and TeX that any notebook viewer can display."""

import base64
import html
import mimetypes
import re
import textwrap
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx_exercise.nodes import exercise_enumerable_node, solution_node

INLINE_MARKUP_PATTERN = re.compile(r"[\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])")
# Matches up to the character that would make a paragraph a list, a heading or a block quote.
BLOCK_MARKER_PATTERN = re.compile(r"^(\d+(?=[.)] )|(?=[#>+-]))")


class MarkdownWriter:
    """Renders the nodes of the page ``docname``, with the numbers that Sphinx assigned."""

    def __init__(self, env: BuildEnvironment, docname: str) -> None:
        self.env = env
        self.docname = docname

    def render_heading(self, section: nodes.section) -> str:
        level = 1 + sum(isinstance(node, nodes.section) for node in _get_ancestors(section))
        anchor = f"#{section['ids'][0]}" if level > 1 else ""
        number = self.env.toc_secnumbers.get(self.docname, {}).get(anchor) or ()
        prefix = "".join(f"{part}." for part in number)
        parts = filter(None, ["#" * level, prefix, self._render_inlines(section[0])])
        return join_blocks(format_anchors(section), " ".join(parts))

    def render_caption(self, figure: nodes.figure) -> str:
        label = self.env.config.numfig_format["figure"] % self._format_number("figure", figure)
        return f"**{label}** {self._render_inlines(figure.next_node(nodes.caption))}"

    def render_blocks(self, children: Iterable[nodes.Node]) -> str:
        return join_blocks(*map(self.render_block, children))

    def render_block(self, node: nodes.Node) -> str:
        """Return a block-level node's anchors and content, or "" if it has no content."""
        content = self._render_block_content(node)
        return content and join_blocks(format_anchors(node), content)

    def _render_block_content(self, node: nodes.Node) -> str:
        match node:
            case nodes.target() if node["ids"]:
                # docutils moves a target's ids to the next node, so this target has no next node.
                return _render_unsupported(node)
            case nodes.Invisible() | nodes.compound(children=[]):
                return ""
            case nodes.raw() | nodes.image():
                return self._render_inline(node)
            case nodes.transition():
                return "---"
            case nodes.caption() if isinstance(node.parent, nodes.figure):
                return self.render_caption(node.parent)
            case nodes.footnote(children=[label, *body]):
                return f"<sup>{self._render_inlines(label)}</sup> {self.render_blocks(body)}"
            case nodes.paragraph():
                return BLOCK_MARKER_PATTERN.sub(r"\1\\", self._render_inlines(node).strip())
            case nodes.math_block():
                return self._render_math_block(node)
            case nodes.literal_block() | nodes.doctest_block():
                language = node.get("language", "default")
                language = "python" if language == "default" else language
                return format_code_block(node.astext(), language)
            case nodes.bullet_list():
                return self._render_list(("- ", item) for item in node)
            case nodes.enumerated_list():
                numbered = enumerate(node.children, node.get("start", 1))
                return self._render_list((f"{number}. ", item) for number, item in numbered)
            case nodes.definition_list_item() | nodes.field():
                return self._render_definition(node)
            case nodes.citation():
                # sphinxcontrib-bibtex appends the label and text each time it resolves a page.
                return self.render_block(node[-1])
            case nodes.container() if "nb_element" not in node:
                return self.render_blocks(node)
            case nodes.table():
                return self._render_table(node)
            case nodes.rubric():
                return f"**{self._render_inlines(node)}**"
            case addnodes.desc_signature():
                depth = sum(isinstance(parent, addnodes.desc) for parent in _get_ancestors(node))
                return f"{'#' * (2 + depth)} {_format_code_span(node.astext())}"
            case nodes.block_quote():
                return format_block_quote(self.render_blocks(node))
            case nodes.Admonition():
                return self._render_admonition(node)
            case nodes.definition_list() | nodes.field_list() | nodes.figure() | nodes.legend():
                return self.render_blocks(node)
        return _render_unsupported(node)

    def _render_math_block(self, node: nodes.math_block) -> str:
        tex = node.astext().strip()
        if node["label"]:
            tex += f"\n\\tag{{{self._format_number('displaymath', node)}}}"
        in_block_quote = any(
            isinstance(ancestor, nodes.Admonition | nodes.block_quote)
            and not isinstance(ancestor, solution_node)
            for ancestor in _get_ancestors(node)
        )
        # In a block quote, JupyterLab would typeset the ">" of each continuation line.
        return f"$${_join_lines(tex)}$$" if in_block_quote else f"$$\n{tex}\n$$"

    def _render_list(self, marked_items: Iterable[tuple[str, nodes.list_item]]) -> str:
        """Render (marker, item) pairs, with blank lines between them if any has several lines."""
        items = [
            marker + textwrap.indent(self.render_blocks(item), " " * len(marker)).lstrip()
            for marker, item in marked_items
        ]
        return ("\n\n" if any("\n" in item for item in items) else "\n").join(items)

    def _render_definition(self, node: nodes.Element) -> str:
        """Render a term and its definition, or a field of a docstring."""
        *terms, definition = node.children
        term = " : ".join(map(self._render_inlines, terms))
        starts_with_paragraph = isinstance(definition.next_node(), nodes.paragraph)
        separator = "  \n" if starts_with_paragraph else "\n\n"
        content = f"**{term}**{separator}{self.render_blocks(definition)}"
        return join_blocks(format_anchors(terms[0]), content)

    def _render_table(self, node: nodes.table) -> str:
        header, *body = [
            [self.render_blocks(entry) for entry in row.children] for row in node.findall(nodes.row)
        ]
        return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])

    def _render_admonition(self, node: nodes.Element) -> str:
        """Render a note, an exercise or a theorem as a block quote with a bold title."""
        has_title = isinstance(node[0], nodes.title)
        title = self._render_inlines(node[0]).strip() if has_title else node.tagname.title()
        if isinstance(node, exercise_enumerable_node):
            title = f"Exercise {self._format_number('exercise', node)} {title}"
        elif counter := node.get("countertype"):  # set by sphinx-proof
            title = f"{node['realtype'].title()} {self._format_number(counter, node)} {title}"
        body = self.render_blocks(get_admonition_body(node))
        return format_block_quote(join_blocks(f"**{title.strip()}**", body))

    def _render_inlines(self, parent: nodes.Element) -> str:
        """Render and concatenate the inline children of ``parent``."""
        parts = [self._render_inline(child) for child in parent.children]
        return "".join(
            _get_math_separator(left, right) + right for left, right in pairwise(["", *parts])
        )

    def _render_inline(self, node: nodes.Node) -> str:
        # In a table, a literal "|" would end the cell.
        in_table = any(isinstance(ancestor, nodes.entry) for ancestor in _get_ancestors(node))
        match node:
            case nodes.Text():
                return _escape_text(node.astext())
            case nodes.math():
                tex = _join_lines(node.astext()).strip()
                if in_table:
                    tex = tex.replace(r"\|", r"\Vert{}").replace("|", r"\vert{}")
                return f"${tex}$"
            case nodes.literal():
                code = node.astext()
                return _format_code_span(code.replace("|", r"\|") if in_table else code)
            case nodes.strong() if not isinstance(node.parent, nodes.term):
                return f"**{self._render_inlines(node)}**"
            case nodes.emphasis():
                return f"*{self._render_inlines(node)}*"
            case nodes.reference():
                uri = node.get("refuri") or "#" + node["refid"]
                return f"[{self._render_inlines(node)}]({uri})"
            case nodes.superscript() | nodes.footnote_reference():
                return f"<sup>{self._render_inlines(node)}</sup>"
            case nodes.subscript():
                return f"<sub>{self._render_inlines(node)}</sub>"
            case nodes.image():
                return self._render_image(node)
            case nodes.raw():
                markup = node.astext().strip()
                is_script = markup.startswith("<script")  # sphinx-thebe adds one to every page
                return markup if "html" in node["format"] and not is_script else ""
            case nodes.inline() | nodes.strong() | nodes.target():
                return self._render_inlines(node)
        return _render_unsupported(node)

    def _render_image(self, node: nodes.image) -> str:
        """Render an image. A local file becomes a data URI, so the notebook is self-contained."""
        uri = node["uri"]
        if "://" not in uri:
            mime_type, _ = mimetypes.guess_file_type(uri)
            content = base64.b64encode(Path(self.env.srcdir, uri).read_bytes()).decode()
            uri = f"data:{mime_type};base64,{content}"
        return format_image(uri, node.get("alt", ""))

    def _format_number(self, counter: str, node: nodes.Element) -> str:
        """Return the number of ``node``, such as "3.2", in the sequence named ``counter``."""
        return ".".join(map(str, self.env.toc_fignumbers[self.docname][counter][node["ids"][0]]))


def join_blocks(*blocks: str) -> str:
    """Join the non-empty ``blocks`` with blank lines."""
    return "\n\n".join(filter(None, blocks))


def format_anchors(node: nodes.Element) -> str:
    """Return an empty element for each id of ``node``. JupyterLab ignores ``<a name=...>``."""
    return "".join(f'<div id="{node_id}"></div>' for node_id in node["ids"])


def format_block_quote(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.split("\n"))


def format_code_block(code: str, language: str) -> str:
    fence = _choose_code_delimiter(code, min_length=3)
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


def format_image(uri: str, alt: str) -> str:
    return f'<img src="{html.escape(uri)}" alt="{html.escape(alt)}">'


def get_admonition_body(admonition: nodes.Element) -> list[nodes.Node]:
    """Return the blocks after the title. Exercises and theorems wrap theirs in a section."""
    blocks = []
    for child in admonition.children:
        if isinstance(child, nodes.section):
            blocks += child.children
        elif not isinstance(child, nodes.title):
            blocks.append(child)
    return blocks


def _render_unsupported(node: nodes.Node) -> str:
    """Return the node's text, and log a warning, which fails `run.py book` but not `run.py lab`."""
    message = "_ext/markdown_writer.py cannot write %s: %.80s"
    logging.getLogger(__name__).warning(message, node.tagname, node.astext(), location=node)
    return _escape_text(node.astext())


def _escape_text(text: str) -> str:
    """Escape the characters that Markdown, HTML or MathJax would interpret."""
    text = INLINE_MARKUP_PATTERN.sub(r"\\\g<0>", _join_lines(text))
    text = re.sub(r"&(?=#?\w+;)", "&amp;", text).replace("<", "&lt;")
    return text.replace("$", "<span>&#36;</span>")  # viewers differ in how they treat "\$"


def _format_code_span(code: str) -> str:
    delimiter = _choose_code_delimiter(code, min_length=1)
    padding = " " if "`" in code else ""
    return f"{delimiter}{padding}{_join_lines(code)}{padding}{delimiter}"


def _choose_code_delimiter(code: str, min_length: int) -> str:
    """Return a run of backticks that is longer than any run in ``code``."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", code))])


def _get_math_separator(left: str, right: str) -> str:
    """Return an invisible separator if a word touches a formula, as in ``RSS$/n$``, else "".

    Without one, VS Code does not recognise the formula.
    """
    return "&NoBreak;" if re.fullmatch(r"\w\$|\$\w", left[-1:] + right[:1]) else ""


def _join_lines(text: str) -> str:
    return re.sub(r"\s*\n\s*", " ", text)


def _get_ancestors(node: nodes.Node) -> list[nodes.Element]:
    return [node.parent, *_get_ancestors(node.parent)] if node.parent else []
