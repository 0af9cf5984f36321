"""Adjust the doctree for LaTeX, so that the PDF has the site's numbers and fits its pages."""

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx_exercise.nodes import solution_node

from _ext.appendix_numbering import BIBLIOGRAPHY_DOCNAME

# Without this, Sphinx numbers Appendix A's equations (1.1), (1.2), and so on.
APPENDIX_COMMANDS = r"""\appendix
\setcounter{secnumdepth}{0}
\renewcommand{\theequation}{\thechapter.\arabic{equation}}
\renewcommand{\thefigure}{\thechapter.\arabic{figure}}
"""


def register_handlers(app: Sphinx) -> None:
    app.connect("doctree-resolved", _transform_doctree)


def _transform_doctree(app: Sphinx, doctree: nodes.document, docname: str) -> None:
    if app.builder.name == "latex":
        _number_chapters(doctree)
        _add_theorem_anchors(doctree)
        _unwrap_solutions(doctree)


def _number_chapters(doctree: nodes.document) -> None:
    """Make the root page Chapter 0, and the last part the appendices."""
    book = next(doctree.findall(nodes.section))
    title, *children = book.children
    parts = [node for node in children if "toctree-wrapper" in node.get("classes", [])]
    # Without an enclosing section, each section of the root page would become a chapter.
    root_content = [node for node in children if node not in parts]
    welcome = nodes.section("", nodes.title("", "Welcome"), *root_content)
    book[:] = [title, _create_latex_node(r"\setcounter{chapter}{-1}"), welcome, *parts]
    parts[-1].insert(0, _create_latex_node(APPENDIX_COMMANDS))
    # LaTeX adds a heading to the bibliography, so remove the page's own.
    for page in parts[-1].findall(addnodes.start_of_file):
        if page["docname"] == BIBLIOGRAPHY_DOCNAME:
            page[:] = page[0].children[1:]


def _add_theorem_anchors(doctree: nodes.document) -> None:
    """Add the anchor that sphinx-proof omits. Without it, a label just before a theorem is lost."""
    for admonition in list(doctree.findall(nodes.Admonition)):
        if "proof" in admonition["classes"]:
            index = admonition.parent.index(admonition)
            admonition.parent.insert(index, _create_latex_node(r"\phantomsection"))


def _unwrap_solutions(doctree: nodes.document) -> None:
    """Replace each solution's box with its content, because boxed code cannot span pages."""
    for solution in list(doctree.findall(solution_node)):
        title, *content = solution.children
        solution.parent.replace(solution, [nodes.rubric("", "", *title.children), *content])


def _create_latex_node(source: str) -> nodes.raw:
    return nodes.raw("", source, format="latex")
