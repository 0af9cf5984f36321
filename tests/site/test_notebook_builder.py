"""The notebook builder, on a one-page book with markup that the chapters do not use."""

import base64
import re
import subprocess
import sys

import nbformat
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from support import REPOSITORY_ROOT

REPOSITORY_URL = "https://github.com/example/book"
CONFIGURATION = f"""
import sys
sys.path.append({str(REPOSITORY_ROOT)!r})
extensions = ["myst_nb", "sphinx_exercise", "sphinxcontrib.bibtex"]
root_doc = "chapters/one"
bibtex_bibfiles = []
myst_enable_extensions = ["colon_fence", "dollarmath"]
numfig = True
nb_execution_mode = "off"
nb_merge_streams = True
html_theme = "sphinx_book_theme"
html_theme_options = {{
    "repository_url": {REPOSITORY_URL!r},
    "launch_buttons": {{"notebook_interface": "jupyterlab"}},
}}

def setup(app):
    # The other features need the book's glossary, appendices and API page.
    from _ext import html_pages, notebook_builder
    html_pages.register_handlers(app)
    notebook_builder.register_handlers(app)
"""
PNG_BASE64 = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
ESCAPED_MARKUP = r"""# One

1\. From \$5 to \$6, \*starred\*, \<b>, \&amp;, \_a\_ and `` a`b ``.

RSS$/n$ and the $j$th.

| Sign |
|---|
| $\|x\|$ or `a\|b` |
"""
UNUSUAL_MARKUP = """## Added

H{sub}`2`O and <kbd>Esc</kbd>,\\
by {abbr}`OLS (least squares)`.[^note] ![A "dot"](dot.png)

---

:::{figure} dot.png
:name: dot
:alt: Again
The same dot.
:::

[^note]: A note.
"""
EXERCISE = ":::{exercise} code\n:label: draw\nDraw.\n:::\n\n:::{solution-start} draw\n:::"


@pytest.fixture(scope="module")
def html_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("one-page")
    streams = [new_output("stream", name="stdout", text=text) for text in ("first\n", "second\n")]
    cells = [
        new_markdown_cell(ESCAPED_MARKUP),
        new_code_cell("count()", outputs=streams),
        new_markdown_cell(UNUSUAL_MARKUP),
        new_markdown_cell(EXERCISE),
        new_code_cell(
            "draw('```')", outputs=[new_output("display_data", {"image/png": PNG_BASE64})]
        ),
        new_markdown_cell(":::{solution-end}\n:::"),
    ]
    kernel = {"name": "python3", "display_name": "Python 3"}
    metadata = {"language_info": {"name": "python"}, "kernelspec": kernel}
    (directory / "book/chapters").mkdir(parents=True)
    nbformat.write(
        new_notebook(cells=cells, metadata=metadata), directory / "book/chapters/one.ipynb"
    )
    (directory / "book/conf.py").write_text(CONFIGURATION, encoding="utf-8")
    (directory / "book/chapters/dot.png").write_bytes(base64.b64decode(PNG_BASE64))
    command = [sys.executable, "-m", "sphinx", "-q", "-w", "warnings", "book", "html"]
    subprocess.run(command, cwd=directory, check=True)
    return directory / "html"


@pytest.fixture(scope="module")
def cells(html_directory):
    return nbformat.read(html_directory / "_sources/chapters/one.ipynb", as_version=4).cells


def render_cells(*cells):
    markdown = MarkdownIt().enable("table").use(dollarmath_plugin)
    return BeautifulSoup("".join(markdown.render(cell.source) for cell in cells), "html.parser")


def test_notebook_escapes_text_that_resembles_markup(cells):
    prose = render_cells(cells[1])
    assert prose.p.text == "1. From $5 to $6, *starred*, <b>, &amp;, _a_ and a`b."
    assert prose.td.text == r"\vert{}x\vert{} or a|b"


def test_notebook_separates_formula_from_adjacent_word(cells):
    assert "RSS&NoBreak;$/n$ and the $j$&NoBreak;th." in cells[1].source


def test_notebook_and_page_merge_streams_without_duplicates(html_directory, cells):
    assert [output.text for output in cells[2].outputs] == ["first\nsecond\n"]
    assert "first\nsecond\n" in (html_directory / "chapters/one.html").read_text(encoding="utf-8")


def test_notebook_solution_contains_its_code_and_image(cells):
    solution = render_cells(*cells[3:]).details
    assert solution.code.text == "draw('```')\n"
    assert solution.img["src"] == f"data:image/png;base64,{PNG_BASE64}"


def test_repository_url_sets_install_command_and_binder_path(html_directory, cells):
    assert f"git+{REPOSITORY_URL}" in cells[0].source
    page = (html_directory / "chapters/one.html").read_text(encoding="utf-8")
    assert "urlpath=lab/tree/notebooks/one.ipynb" in page


def test_notebook_preserves_images_footnotes_and_raw_html(cells):
    rendered = render_cells(*(cell for cell in cells[3:] if "<details>" not in cell.source))
    assert [(image["src"], image["alt"]) for image in rendered.select("img")] == [
        (f"data:image/png;base64,{PNG_BASE64}", alt) for alt in ('A "dot"', "Again")
    ]
    assert rendered.find(id="dot").find_next("strong").parent.text == "Fig. 1 The same dot."
    assert [rendered.sub.text, rendered.kbd.text, rendered.sup.text] == ["2", "Esc", "1"]
    assert rendered.br and rendered.hr
    assert render_cells(cells[-1]).select("p")[-1].text == "1 A note."


def test_notebook_with_unsupported_node_keeps_text_and_warns(html_directory, cells):
    [warning] = re.findall(
        ".*cannot write.*", (html_directory.parent / "warnings").read_text("utf-8")
    )
    assert "one.ipynb" in warning
    assert "abbreviation: OLS" in warning
    assert "by OLS." in render_cells(*cells).text
