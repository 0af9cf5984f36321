"""Write each page as a notebook that needs no MyST extension.

The builder "notebooks" writes only the notebooks, with their stored outputs. An HTML build writes
them with the outputs of its own execution, and links its download buttons to them.
"""

import os
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, cast
from zipfile import ZIP_DEFLATED, ZipFile

import nbformat
from docutils import nodes
from myst_nb.core import render
from myst_nb.core.utils import coalesce_streams
from sphinx.application import Sphinx
from sphinx.builders import Builder
from sphinx.config import Config
from sphinxcontrib.bibtex.domain import BibtexDomain

from _ext.markdown_writer import join_blocks
from _ext.notebook_writer import NotebookWriter, is_code_cell, retarget_links_to_cells

ARCHIVE_NAME = "shrink-and-select-notebooks.zip"
INSTALLATION_NOTE = """\
To run this notebook you need Python 3.15 or later, and the book's library. In a copy of the book's
repository, `python run.py lab` sets that up. In an environment of your own, use {install}.
The package named `mathlib` on PyPI is unrelated."""
LINKS_NOTE = """\
The numbers of equations and sections are the book's. A link to another chapter opens its notebook,
if that is in the same folder. The download menu on the book's pages offers them all as a zip."""


def register_handlers(app: Sphinx) -> None:
    os.environ["TQDM_DISABLE"] = "1"  # a progress bar would become part of a cell's output
    # myst-nb merges a cell's stream outputs in place, so a download would repeat printed lines.
    render.coalesce_streams = lambda outputs: coalesce_streams(deepcopy(outputs))
    app.add_builder(NotebookBuilder)
    app.connect("config-inited", _add_mime_priority)
    app.connect("builder-inited", _disable_execution, priority=400)  # before myst-nb's handler
    app.connect("html-page-context", _retarget_buttons, priority=600)  # after the theme's handler
    app.connect("build-finished", _write_downloads)


class NotebookBuilder(Builder):
    """A Sphinx builder that writes one notebook for each page, all in one directory."""

    name = format = "notebooks"

    def get_outdated_docs(self) -> Iterator[str]:
        yield from self.env.found_docs  # a change to one page can renumber references in any

    def get_target_uri(self, docname: str, typ: str | None = None) -> str:
        return f"{docname}.ipynb"

    def get_relative_uri(self, from_: str, to: str, typ: str | None = None) -> str:
        return Path(self.get_target_uri(to)).name

    def prepare_writing(self, docnames: set[str]) -> None:
        self.notebooks: dict[str, nbformat.NotebookNode] = {}
        citations = cast(BibtexDomain, self.env.get_domain("cite")).citations
        bibliography_docnames = {citation.bibliography_key.docname for citation in citations}
        self.bibliography_by_uri = {
            f"{self.get_relative_uri(docname, docname)}#{entry['ids'][0]}": entry
            for docname in bibliography_docnames
            for entry in self.env.get_and_resolve_doctree(docname, self).findall(nodes.citation)
        }

    def write_doc(self, docname: str, doctree: nodes.document) -> None:
        stem = Path(docname).name
        references = self._localize_citations(stem, doctree)
        writer = NotebookWriter(self.env, docname)
        has_code = bool(doctree.next_node(is_code_cell))
        writer.add_markdown_cell(_format_header(self.config, has_code))
        writer.add_nodes(doctree.children)
        if references:
            entries = writer.markdown.render_blocks(references)
            writer.add_markdown_cell(join_blocks("## References", entries))
        self.notebooks[f"{stem}.ipynb"] = writer.build_notebook()

    def finish(self) -> None:
        retarget_links_to_cells(self.notebooks)
        for filename, notebook in self.notebooks.items():
            nbformat.write(notebook, Path(self.outdir, filename))

    def _localize_citations(self, stem: str, doctree: nodes.document) -> list[nodes.citation]:
        """Copy the bibliography entries that ``doctree`` cites, and point its links at the copies.

        Returns the copies, which the caller must append to the notebook named ``stem``.
        """
        entries = self.bibliography_by_uri
        links = [link for link in doctree.findall(nodes.reference) if link.get("refuri") in entries]
        cited_uris = {link["refuri"] for link in links}
        copies = {uri: entry.deepcopy() for uri, entry in entries.items() if uri in cited_uris}
        for number, entry in enumerate(copies.values(), 1):
            # JupyterLab searches every open notebook for an anchor, so ids must be globally unique.
            entry["ids"] = [f"{stem}-reference-{number}"]
        for link in links:
            link["refuri"] = "#" + copies[link["refuri"]]["ids"][0]
        return list(copies.values())


def _format_header(config: Config, has_code: bool) -> str:
    """Return the Markdown of a notebook's first cell."""
    install = '`pip install ".[chapters]"` in that copy'
    if url := config.html_theme_options["repository_url"]:
        install = f'`pip install "bayes-mathlib[chapters] @ git+{url}"`'
    installation_note = INSTALLATION_NOTE.format(install=install) if has_code else ""
    return join_blocks(f"From *{config.html_title}*.", installation_note, LINKS_NOTE)


def _add_mime_priority(app: Sphinx, config: Config) -> None:
    """Add the MIME priority that myst-nb requires of every builder. Ours does not use it."""
    config.nb_mime_priority_overrides = [
        *config.nb_mime_priority_overrides,
        (NotebookBuilder.name, "text/plain", 0),
    ]


def _disable_execution(app: Sphinx) -> None:
    if app.builder.name == NotebookBuilder.name:
        app.config.nb_execution_mode = "off"


def _write_downloads(app: Sphinx, error: Exception | None) -> None:
    """After an HTML build, write the notebooks and a zip archive of them under _sources."""
    if error or app.builder.name != "html":
        return
    html_builder, builder = app.builder, app.create_builder(NotebookBuilder.name)
    assert isinstance(builder, NotebookBuilder)
    builder.outdir = app.outdir / "_sources/chapters"
    app.builder = builder  # the transforms that resolve references read app.builder
    try:
        builder.prepare_writing(app.env.found_docs)
        for docname in sorted(app.env.found_docs):
            builder.write_doc(docname, app.env.get_and_resolve_doctree(docname, builder))
    finally:
        app.builder = html_builder
    builder.finish()
    with ZipFile(Path(app.outdir, "_sources", ARCHIVE_NAME), "w", ZIP_DEFLATED) as archive:
        for filename in builder.notebooks:
            archive.write(builder.outdir / filename, filename)


def _retarget_buttons(
    app: Sphinx, pagename: str, template: str, context: dict[str, Any], doctree: object
) -> None:
    """Point the download and Binder buttons at the generated notebooks, not the MyST sources."""
    sources_url = context["pathto"]("_sources", 1)
    for group in context["header_buttons"]:
        if group.get("label") == "download-buttons":
            source_button, *other_buttons = group["buttons"]
            notebook_button = source_button | {
                "url": f"{sources_url}/{pagename}.ipynb",
                "text": "This notebook",
                "tooltip": None,
            }
            archive_button = notebook_button | {
                "url": f"{sources_url}/{ARCHIVE_NAME}",
                "text": "All, as a zip",
                "icon": "fas fa-file-zipper",
                "label": "download-all-button",
            }
            group["buttons"] = [notebook_button, archive_button, *other_buttons]
        elif group.get("label") == "launch-buttons":
            for button in group["buttons"]:
                button["url"] = button["url"].replace("/tree/chapters/", "/tree/notebooks/")
