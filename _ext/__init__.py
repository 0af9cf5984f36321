"""The book's Sphinx extension. docs/layout.md describes its modules."""

from sphinx.application import Sphinx

from _ext import (
    appendix_numbering,
    html_pages,
    math_renderer,
    notebook_builder,
    pdf_layout,
    search_index,
    source_links,
)


def setup(app: Sphinx) -> None:
    """Register every feature. Sphinx calls this when it loads the extension."""
    notebook_builder.register_handlers(app)
    source_links.register_handlers(app)
    appendix_numbering.register_handlers(app)
    pdf_layout.register_handlers(app)
    html_pages.register_handlers(app)
    search_index.register_handlers(app)
    math_renderer.register_handlers(app)
