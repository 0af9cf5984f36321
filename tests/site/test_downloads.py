"""The downloaded notebooks, parsed by an independent Markdown parser and compared with pages."""

import builtins
import json
import re
import symtable
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from zipfile import ZipFile

import nbformat
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from support import REPOSITORY_ROOT

CHAPTER_DIRECTORY = REPOSITORY_ROOT / "chapters"
NOTEBOOKS = sorted(path.stem for path in CHAPTER_DIRECTORY.glob("*.ipynb"))
PAGES = NOTEBOOKS + sorted(path.stem for path in CHAPTER_DIRECTORY.glob("*.md"))
MARKDOWN = MarkdownIt().enable("table").use(dollarmath_plugin, allow_labels=False)
MYST_PATTERN = re.compile(r":::|```\{|^\([\w-]+\)=|\$\$ *\(|^:\w+:|^: ", re.MULTILINE)
MATHJAX_PATTERN = re.compile(r"<mjx-container.*?</mjx-container>", re.DOTALL)  # slow to parse


class Download(NamedTuple):
    path: Path
    cells: list
    prose: str
    rendered: BeautifulSoup
    page: BeautifulSoup

    @property
    def code_cells(self):
        return [cell for cell in self.cells if cell.cell_type == "code" and cell.source]


@pytest.fixture(scope="module")
def load_download(site_directory):
    @cache
    def load_download(name):
        html = (site_directory / f"chapters/{name}.html").read_text(encoding="utf-8")
        page = BeautifulSoup(MATHJAX_PATTERN.sub("", html), "html.parser")
        path = site_directory / "chapters" / page.select_one(".btn-download-source-button")["href"]
        cells = nbformat.read(path, as_version=4).cells
        texts = [cell.source for cell in cells if cell.cell_type == "markdown"]
        rendered = BeautifulSoup("".join(map(MARKDOWN.render, texts)), "html.parser")
        return Download(path, cells, "\n\n".join(texts), rendered, page)

    return load_download


def extract_words(element):
    """Return the words outside the maths."""
    maths = {id(text) for formula in element.select(".math") for text in formula.strings}
    return re.findall(r"[^\W_]+", " ".join(s for s in element.strings if id(s) not in maths))


@pytest.mark.parametrize("name", PAGES)
def test_download_is_valid_and_has_no_myst_syntax(name, load_download):
    notebook = load_download(name)
    nbformat.validate(json.loads(notebook.path.read_bytes()))
    assert MYST_PATTERN.findall(notebook.prose) == []
    verbatim = {id(element) for element in notebook.rendered.select("code, .math")}
    text = " ".join(s for s in notebook.rendered.strings if id(s.parent) not in verbatim)
    assert re.findall(r"\{[a-z:-]+\}", text) == []  # a role
    assert re.findall(r"\*\*|\]\(|`|\\[a-z]+|\$\S", text) == []


@pytest.mark.parametrize("name", PAGES)
def test_download_contains_every_paragraph_of_its_page(name, load_download):
    notebook = load_download(name)
    text = " ".join(extract_words(notebook.rendered))
    paragraphs = notebook.page.select(
        "article p:not(.cell_output > div p, summary p, .solution > .admonition-title)"
    )
    assert paragraphs
    assert [p.text for p in paragraphs if " ".join(extract_words(p)) not in text] == []


@pytest.mark.parametrize("name", PAGES)
def test_download_numbers_match_its_page(name, load_download):
    notebook = load_download(name)
    tags = re.findall(r"\\tag\{(.*?)\}", notebook.prose)
    assert [f"({tag})" for tag in tags] == [
        e.text.strip("#") for e in notebook.page.select(".eqno")
    ]
    in_bold = " ".join(element.text for element in notebook.rendered.select("p > strong"))
    numbered = re.findall(r"(?:Theorem|Definition|Exercise|Fig\.) \w+\.\d+", in_bold)
    assert numbered == [e.text.strip() for e in notebook.page.select("article .caption-number")]
    headings = {heading.text for heading in notebook.rendered.select("h1, h2, h3")}
    for number in notebook.page.select("article .section-number"):
        assert any(heading.startswith(number.text) for heading in headings)


@pytest.mark.parametrize("name", PAGES)
def test_download_links_resolve_within_the_directory(name, load_download):
    for link in (urlsplit(a["href"]) for a in load_download(name).rendered.select("a")):
        if not link.scheme:
            target = load_download(link.path.removesuffix(".ipynb") or name)
            assert link.path in ("", target.path.name)
            if link.path and link.fragment:
                assert link.fragment in {f"cell-id={cell.id}" for cell in target.cells}
            elif link.fragment:
                assert f'id="{link.fragment}"' in target.prose


@pytest.mark.parametrize("name", PAGES)
def test_download_cross_reference_targets_the_numbered_cell(name, load_download):
    for link in load_download(name).rendered.select('a[href*="#cell-id="]'):
        file, _, cell_id = link["href"].partition(".ipynb#cell-id=")
        [cell] = (cell for cell in load_download(file).cells if cell.id == cell_id)
        if number := re.fullmatch(r"\((\w+\.\d+)\)", link.text):
            assert f"\\tag{{{number[1]}}}" in cell.source
        elif re.fullmatch(r"(Theorem|Definition) \S+", link.text):
            assert f"**{link.text}" in cell.source


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_download_citation_links_to_its_reference_entry(name, load_download):
    notebook = load_download(name)
    citations = notebook.rendered.select('a[href*="-reference-"]')
    assert len(citations) == len(notebook.page.select('article a[href^="bibliography.html#"]'))
    for citation in citations:
        entry = notebook.rendered.find(id=citation["href"][1:]).find_next("p")
        assert re.search(r"\d{4}", citation.text)[0] in entry.text


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_download_code_matches_execution_except_removed_cells_and_solutions(
    name, load_download, site_directory
):
    executed = nbformat.read(
        site_directory.parent / f"jupyter_execute/chapters/{name}.ipynb", as_version=4
    )
    visible, solutions, in_solution = [], [], False
    for cell in executed.cells:
        if cell.cell_type == "markdown":
            for fence in re.findall(r"\{solution-(start|end)\}", cell.source):
                in_solution = fence == "start"
        elif "remove-cell" not in cell.metadata.get("tags", []):
            (solutions if in_solution else visible).append(cell)

    def summarize_cell(cell, hidden):
        return cell.source, hidden, [o.data["image/png"] for o in cell.outputs if is_image(o)]

    notebook = load_download(name)
    assert [summarize_cell(cell, "jupyter" in cell.metadata) for cell in notebook.code_cells] == [
        summarize_cell(cell, "hide-input" in cell.metadata.get("tags", [])) for cell in visible
    ]
    collapsed_code = "".join(e.text for e in notebook.rendered.select("details:not([open]) code"))
    assert all(cell.source in collapsed_code for cell in solutions)


def is_image(output):
    return "image/png" in output.get("data", {})


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_download_stream_output_matches_its_page(name, load_download):
    notebook = load_download(name)
    printed = "".join(
        output.get("text", "") for cell in notebook.code_cells for output in cell.outputs
    )
    streams = notebook.page.select(".output.stream:not(.solution .stream)")
    assert printed.split() == "".join(stream.text for stream in streams).split()


def find_global_names(source):
    """Return the global names that some code defines, and those that it reads."""
    top = symtable.symtable(source, "cell", "exec")
    scopes, referenced = [top], set()
    for scope in scopes:
        scopes += scope.get_children()
        referenced |= {
            s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced()
        }
    return {s.get_name() for s in top.get_symbols() if s.is_local()}, referenced


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_download_code_needs_no_name_from_removed_cell_or_other_solution(name, load_download):
    def check_names(sources, defined_names):
        """Assert that each source reads only defined names; return the final set of names."""
        for source in sources:
            new_names, referenced = find_global_names(source)
            defined_names = defined_names | new_names
            assert referenced - defined_names == set(), source
        return defined_names

    notebook = load_download(name)
    chapter_names = check_names([cell.source for cell in notebook.code_cells], set(dir(builtins)))
    for solution in notebook.rendered.select("details"):
        check_names([code.text for code in solution.select(".language-python")], chapter_names)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_download_code_exercise_is_followed_by_empty_cell_and_solution(name, load_download):
    cells = load_download(name).cells
    for index, cell in enumerate(cells):
        if title := re.search(r"\*\*(Exercise \S+) \((.*)\)\*\*", cell.source):
            following = [cell.source for cell in cells[index + 1 : index + 3]]
            if "code" in title[2]:
                assert following.pop(0) == ""
            assert f"<summary>Solution to {title[1]}</summary>" in following[0]


def test_download_slider_is_an_image_with_a_notice(load_download):
    cell = next(cell for cell in load_download("03-ridge").code_cells if "slider(" in cell.source)
    image, notice = cell.outputs
    assert image.data.keys() == {"image/png", "text/plain"}
    assert "Run the notebook" in notice.data["text/markdown"]


def test_archive_contains_every_download(load_download, site_directory):
    button = load_download("identities").page.select_one(".btn-download-all-button")
    with ZipFile(site_directory / "chapters" / button["href"]) as archive:
        zipped = {name: archive.read(name) for name in archive.namelist()}
    assert zipped == {f"{name}.ipynb": load_download(name).path.read_bytes() for name in PAGES}
