"""Number the appendices with letters, as the PDF does: Appendix A, and equation (A.4)."""

from string import ascii_uppercase
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment

BIBLIOGRAPHY_DOCNAME = "chapters/bibliography"  # the last appendix, which has no letter


def register_handlers(app: Sphinx) -> None:
    app.connect("env-get-updated", _assign_letters, priority=900)  # after Sphinx assigns numbers


def _assign_letters(app: Sphinx, env: BuildEnvironment) -> list[str]:
    """Renumber the pages in the last part of _toc.yml, and return them for rewriting."""
    *_, last_part = env.tocs[env.config.root_doc].findall(addnodes.toctree)
    docnames = [docname for _, docname in last_part["entries"]]
    for docname, letter in zip(docnames, ascii_uppercase, strict=False):
        _set_chapter_number(env, docname, () if docname == BIBLIOGRAPHY_DOCNAME else (letter,))
    return docnames


def _set_chapter_number(env: BuildEnvironment, docname: str, prefix: tuple[Any, ...]) -> None:
    """Use ``prefix`` as a page's number, and in the numbers of its figures and equations."""
    env.toc_secnumbers[docname][""] = prefix
    env.titles[docname]["secnumber"] = prefix
    env.tocs[docname].next_node(nodes.reference)["secnumber"] = prefix
    for numbers in env.toc_fignumbers.get(docname, {}).values():
        numbers |= {node_id: (*prefix, number[-1]) for node_id, number in numbers.items()}
