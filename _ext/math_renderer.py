"""Typeset the maths at build time, so that a page needs no script and has no layout shift."""

import shutil
from collections.abc import Callable
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx.util.math import get_node_equation_number
from sphinx.writers.html5 import HTML5Translator

from _ext.math_layout import render_display, render_inline
from _ext.mathjax_client import FONT_DIRECTORY, get_stylesheet, install_mathjax

MATH_CLASSES = "math notranslate nohighlight"


def register_handlers(app: Sphinx) -> None:
    app.add_html_math_renderer("prerendered", (_visit_math, None), (_visit_math_block, None))
    app.connect("builder-inited", _prepare_html_build)
    app.connect("env-updated", _list_pages_to_rewrite)
    app.connect("build-finished", _write_stylesheet_and_fonts)


def _visit_math(translator: HTML5Translator, node: nodes.math) -> None:
    classes = MATH_CLASSES
    previous = node.previous_sibling()
    if previous and not previous.astext()[-1:].isspace():
        classes += " attached"  # forbids a line break after an opening bracket, for example
    translator.body.append(translator.starttag(node, "span", "", CLASS=classes))
    translator.body.append(f"<span>{_render_or_warn(render_inline, node)}</span></span>")
    raise nodes.SkipNode


def _visit_math_block(translator: HTML5Translator, node: nodes.math_block) -> None:
    translator.body.append(translator.starttag(node, "div", CLASS=MATH_CLASSES))
    translator.body.append(f'<div class="formula">{_render_or_warn(render_display, node)}</div>')
    if node["number"]:
        number = get_node_equation_number(translator, node)
        translator.body.append(f'<a class="eqno" href="#{node["ids"][0]}">({number})</a>')
    translator.body.append("</div>\n")
    raise nodes.SkipNode


def _render_or_warn(render: Callable[[str], str], node: nodes.Element) -> str:
    """Apply ``render`` to the node's TeX. If that is invalid, log its location and return ""."""
    try:
        return render(node.astext())
    except ValueError as error:
        logging.getLogger(__name__).warning("%s, in %s", error, node.astext(), location=node)
        return ""


def _prepare_html_build(app: Sphinx) -> None:
    if app.builder.format == "html":
        install_mathjax()
        app.add_css_file("maths.css")


def _list_pages_to_rewrite(app: Sphinx, env: BuildEnvironment) -> set[str]:
    """Return every page, because the stylesheet covers only the symbols typeset in this build."""
    return env.found_docs


def _write_stylesheet_and_fonts(app: Sphinx, error: Exception | None) -> None:
    if app.builder.format == "html" and error is None:
        static_directory = Path(app.outdir) / "_static"
        (static_directory / "maths.css").write_text(get_stylesheet(), encoding="utf-8")
        shutil.copytree(FONT_DIRECTORY, static_directory / "maths-fonts", dirs_exist_ok=True)
