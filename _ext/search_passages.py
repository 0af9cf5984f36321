"""Split a page into passages, which are the units that a search returns."""

import html
from dataclasses import dataclass, field

from docutils import nodes
from sphinx import addnodes
from sphinx.environment import BuildEnvironment
from sphinx_exercise.nodes import exercise_enumerable_node, solution_node

from _ext.tex_to_text import convert_tex_to_text

SKIPPED_NODES = (
    nodes.raw | nodes.Invisible | nodes.system_message | nodes.label | addnodes.desc_signature
)
CODE_NODES = nodes.literal_block | nodes.doctest_block
TITLED_PASSAGE_NODES = nodes.section | exercise_enumerable_node | solution_node


@dataclass
class Passage:
    """A section, an exercise, a solution or an API entry.

    Attributes
    ----------
    kind
        "section", "exercise" (also for a solution) or "api".
    chapter, heading, text
        HTML, in which an ASCII space occurs only between words.
    code
        Source code, which is searched but not displayed.
    bold_phrases
        The terms that the passage defines, or the parameters of an API entry.
    anchors
        The ids of the elements in the passage.
    """

    kind: str
    url: str
    chapter: str
    heading: str
    text: str = ""
    code: str = ""
    bold_phrases: list[str] = field(default_factory=list)
    anchors: list[str] = field(default_factory=list)


def render_inline_html(node: nodes.Node) -> str:
    """Return the escaped text of ``node``. The only tags are the ``sub`` and ``sup`` of maths."""
    if isinstance(node, nodes.math):
        return convert_tex_to_text(node.astext())
    if isinstance(node, nodes.Text):
        return html.escape(node.astext(), quote=False)
    return "".join(render_inline_html(child) for child in node.children)


class PassageExtractor:
    """Collects the passages of the page ``docname``, which is served at ``page_url``."""

    def __init__(self, env: BuildEnvironment, docname: str, page_url: str) -> None:
        self.page_url = page_url
        self.exercise_numbers = env.toc_fignumbers.get(docname, {}).get("exercise", {})
        number = env.toc_secnumbers.get(docname, {}).get("")
        prefix = f"{number[0]}. " if number else ""
        self.chapter = prefix + render_inline_html(env.titles[docname])
        self.passages: list[Passage] = []

    def extract_passages(self, doctree: nodes.document) -> list[Passage]:
        """Return the page's passages in document order."""
        for node in doctree.children:
            if isinstance(node, nodes.section):
                passage = self._add_passage("section", "", render_inline_html(node[0]))
                self._collect_content(node, passage)
        for passage in self.passages:
            # str.split() without an argument would also split at the thin spaces in formulas.
            passage.text = " ".join(filter(None, passage.text.replace("\n", " ").split(" ")))
        return self.passages

    def _collect_content(self, parent: nodes.Element, passage: Passage) -> None:
        """Append the content of ``parent`` to ``passage``, except for any nested passages."""
        passage.anchors += parent["ids"]
        for node in parent.children:
            is_heading = isinstance(node, nodes.title) and isinstance(parent, TITLED_PASSAGE_NODES)
            if nested_passage := self._start_nested_passage(node):
                self._collect_content(node, nested_passage)
            elif isinstance(node, nodes.Text | nodes.math):
                passage.text += render_inline_html(node)
            elif isinstance(node, nodes.math_block):
                passage.text += " … "
            elif isinstance(node, CODE_NODES):
                if "output" not in node["classes"]:
                    passage.code += f" {render_inline_html(node)}"
            elif isinstance(node, SKIPPED_NODES) or is_heading:
                passage.anchors += node["ids"]
            else:
                if isinstance(node, nodes.strong):
                    passage.bold_phrases.append(render_inline_html(node))
                self._collect_content(node, passage)
                if not isinstance(node, nodes.Inline):
                    passage.text += " "

    def _start_nested_passage(self, node: nodes.Node) -> Passage | None:
        """Add and return an empty passage if ``node`` is the root of one, else return None."""
        if isinstance(node, exercise_enumerable_node):
            heading = self._format_exercise_name(node["label"])
            return self._add_passage("exercise", node["ids"][0], heading)
        if isinstance(node, solution_node):
            heading = "Solution to " + self._format_exercise_name(node["target_label"])
            return self._add_passage("exercise", node["ids"][0], heading)
        if isinstance(node, addnodes.desc):
            signature = node[0]
            name = signature["ids"][0]
            passage = self._add_passage("api", name, name)
            passage.code = render_inline_html(signature)
            return passage
        if isinstance(node, nodes.section) and isinstance(node.parent, nodes.section):
            return self._add_passage("section", node["ids"][0], render_inline_html(node[0]))
        return None

    def _add_passage(self, kind: str, anchor: str, heading: str) -> Passage:
        url = f"{self.page_url}#{anchor}" if anchor else self.page_url
        self.passages.append(Passage(kind, url, self.chapter, heading))
        return self.passages[-1]

    def _format_exercise_name(self, label: str) -> str:
        return "Exercise " + ".".join(map(str, self.exercise_numbers.get(label, ())))
