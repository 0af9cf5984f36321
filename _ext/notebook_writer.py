"""Convert a page's resolved doctree to the cells of a notebook."""

import html
import re
from collections.abc import Iterable
from pathlib import Path

import nbformat
from docutils import nodes
from myst_nb.core.utils import coalesce_streams
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from sphinx import addnodes
from sphinx.environment import BuildEnvironment
from sphinx_exercise.nodes import exercise_enumerable_node, solution_node

from _ext.markdown_writer import (
    MarkdownWriter,
    format_anchors,
    format_block_quote,
    format_code_block,
    format_image,
    get_admonition_body,
    join_blocks,
)

NOTEBOOK_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
HIDDEN_INPUT_METADATA = {"jupyter": {"source_hidden": True}, "cellView": "form"}  # Jupyter, Colab
ANCHOR_PATTERN = re.compile(r'<div id="([^"]+)">')
LINK_TARGET_PATTERN = re.compile(r"(?<=\]\()[^()\s]+(?=\))")
MAX_CELL_ID_LENGTH = 64  # nbformat's limit
SLIDER_NOTICE = "Run the notebook to turn this picture into a slider."


class NotebookWriter:
    """Accumulates the cells of the page ``docname``.

    Consecutive blocks of prose share a Markdown cell. A heading, a code cell, an admonition or a
    link target starts a new cell.
    """

    def __init__(self, env: BuildEnvironment, docname: str) -> None:
        self.markdown = MarkdownWriter(env, docname)
        self.cells: list[NotebookNode] = []
        self.pending_blocks: list[str] = []
        self.execution_count = 0
        self.executed_cells: list[NotebookNode] = []
        if "kernelspec" in env.metadata[docname]:
            output_directory = env.mystnb_config.output_folder  # type: ignore[attr-defined]
            path = Path(output_directory, f"{docname}.ipynb")
            self.executed_cells = nbformat.read(path, as_version=4).cells

    def add_nodes(self, children: Iterable[nodes.Node]) -> None:
        """Convert block-level nodes, descending into sections and API entries."""
        for node in children:
            if isinstance(node, nodes.section):
                self._flush_blocks()
                self.pending_blocks.append(self.markdown.render_heading(node))
                self.add_nodes(node.children[1:])
            elif isinstance(node, addnodes.desc | addnodes.desc_content):
                self.add_nodes(node.children)
            elif is_code_cell(node):
                self._add_code_cell(node)
            elif isinstance(node, exercise_enumerable_node):
                self._add_exercise(node)
            elif isinstance(node, solution_node):
                self._add_solution(node)
            elif isinstance(node, nodes.Admonition):
                self.add_markdown_cell(self.markdown.render_block(node))
            else:
                self._add_block(node)

    def add_markdown_cell(self, source: str) -> None:
        self._flush_blocks()
        self.cells.append(new_markdown_cell(source))

    def build_notebook(self) -> NotebookNode:
        """Return the notebook. Cell ids are deterministic, so that builds are reproducible."""
        self._flush_blocks()
        for index, cell in enumerate(self.cells):
            # Prefer an anchor to the index, because it is stable when the page is edited.
            name = next(iter(_find_anchors(cell)), f"cell-{index}")
            cell.id = re.sub(r"[^a-zA-Z0-9_-]", "-", name)[-MAX_CELL_ID_LENGTH:]
        return new_notebook(cells=self.cells, metadata=NOTEBOOK_METADATA)

    def _add_block(self, node: nodes.Element) -> None:
        """Buffer a block of prose. A link target starts a cell, because links address cells."""
        if node["ids"]:
            # An equation takes the paragraph that introduces it into the new cell.
            has_introduction = isinstance(node, nodes.math_block) and self.pending_blocks
            introduction = [self.pending_blocks.pop()] if has_introduction else []
            self._flush_blocks()
            self.pending_blocks = introduction
        self.pending_blocks.append(self.markdown.render_block(node))

    def _flush_blocks(self) -> None:
        """Move the buffered blocks, if any, into a new Markdown cell."""
        if source := join_blocks(*self.pending_blocks):
            self.cells.append(new_markdown_cell(source))
        self.pending_blocks = []

    def _add_code_cell(self, node: nodes.container) -> None:
        self._flush_blocks()
        self.execution_count += 1  # renumbered, because removed cells would leave numbers unused
        executed = self.executed_cells[node["cell_index"]]
        outputs = [
            static_output
            for output in coalesce_streams(executed.outputs)
            for static_output in _replace_slider_with_image(output)
        ]
        for output in outputs:
            if "execution_count" in output:
                output.execution_count = self.execution_count
        cell = new_code_cell(executed.source, execution_count=self.execution_count, outputs=outputs)
        if "hide-input" in executed.metadata.get("tags", []):
            cell.metadata.update(HIDDEN_INPUT_METADATA)
        self.cells.append(cell)
        self.pending_blocks += self._render_captions(node)

    def _add_exercise(self, node: exercise_enumerable_node) -> None:
        """Add the exercise and, if its title lists the kind "code", an empty cell to answer in."""
        self.add_markdown_cell(self.markdown.render_block(node))
        if "code" in node[0].astext():
            self.cells.append(new_code_cell())

    def _add_solution(self, node: solution_node) -> None:
        """Add one collapsed Markdown cell. A collapsed code cell would expand when it is run."""
        blocks = [
            self._render_code_cell(child)
            if is_code_cell(child)
            else self.markdown.render_block(child)
            for child in get_admonition_body(node)
        ]
        start_tags = f"<details>\n<summary>{html.escape(node['title'])}</summary>"
        self.add_markdown_cell(join_blocks(format_anchors(node), start_tags, *blocks, "</details>"))

    def _render_code_cell(self, node: nodes.container) -> str:
        """Return a code cell's source, outputs and captions as Markdown."""
        cell = self.executed_cells[node["cell_index"]]
        alt = cell.metadata.get("mystnb", {}).get("image", {}).get("alt", "")
        outputs = [_render_output(output, alt) for output in coalesce_streams(cell.outputs)]
        source = format_code_block(cell.source, "python")
        return join_blocks(source, *outputs, *self._render_captions(node))

    def _render_captions(self, node: nodes.container) -> list[str]:
        return [
            join_blocks(format_anchors(figure), self.markdown.render_caption(figure))
            for figure in node.findall(nodes.figure)
        ]


def is_code_cell(node: nodes.Node) -> bool:
    return isinstance(node, nodes.container) and node.get("nb_element") == "cell_code"


def retarget_links_to_cells(notebooks: dict[str, NotebookNode]) -> None:
    """Rewrite each link ``file#anchor`` as ``file#cell-id=...``, in place.

    JupyterLab cannot resolve an anchor in a notebook that is not open. ``notebooks`` is keyed by
    file name.
    """
    cells = [(name, cell) for name, notebook in notebooks.items() for cell in notebook.cells]
    new_targets = {
        f"{name}#{anchor}": f"{name}#cell-id={cell.id}"
        for name, cell in cells
        for anchor in _find_anchors(cell)
    }
    for _, cell in cells:
        if cell.cell_type == "markdown":
            cell.source = LINK_TARGET_PATTERN.sub(
                lambda match: new_targets.get(match[0], match[0]), cell.source
            )


def _find_anchors(cell: NotebookNode) -> list[str]:
    return ANCHOR_PATTERN.findall(cell.source) if cell.cell_type == "markdown" else []


def _replace_slider_with_image(output: NotebookNode) -> list[NotebookNode]:
    """Return a slider's image and a notice, or ``[output]`` for any other output.

    A slider needs a script, which Jupyter does not run in an untrusted notebook.
    """
    if not {"text/html", "image/png"} <= output.get("data", {}).keys():
        return [output]
    image = {mime_type: output.data[mime_type] for mime_type in ("image/png", "text/plain")}
    notice = {"text/markdown": f"*{SLIDER_NOTICE}*", "text/plain": SLIDER_NOTICE}
    return [new_output("display_data", image), new_output("display_data", notice)]


def _render_output(output: NotebookNode, alt: str) -> str:
    """Return a cell's output as Markdown. ``alt`` is the alternative text, if it is an image."""
    if png := output.get("data", {}).get("image/png"):
        return format_image(f"data:image/png;base64,{png.strip()}", alt)
    text = output.text if output.output_type == "stream" else output.data["text/plain"]
    # Without the block quote, JupyterLab shows no boundary between the code and its output.
    return format_block_quote(format_code_block(text, "text"))
