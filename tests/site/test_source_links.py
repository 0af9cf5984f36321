"""The links from equations and API entries to the source pages, and back to the book."""

import ast
import inspect
import re
from functools import cache
from pkgutil import resolve_name
from urllib.parse import urldefrag

import pytest
from bs4 import BeautifulSoup
from support import REPOSITORY_ROOT

EQ_ROLE_PATTERN = re.compile(r":eq:`([\w-]+)`")
MATHJAX_PATTERN = re.compile(r"<mjx-container.*?</mjx-container>", re.DOTALL)  # slow to parse


@cache
def parse_page(path):
    return BeautifulSoup(MATHJAX_PATTERN.sub("", path.read_text(encoding="utf-8")), "html.parser")


def resolve_link(page_path, link):
    """Return the path and the anchor that an ``a`` element on ``page_path`` points to."""
    url, anchor = urldefrag(link["href"])
    return (page_path.parent / url).resolve(), anchor


@pytest.fixture(scope="module")
def equations(site_directory):
    """Map each equation's label to the path of its page and its element."""
    return {
        element["id"].removeprefix("equation-"): (path, element)
        for path in site_directory.glob("chapters/*.html")
        for element in parse_page(path).select("div.math[id^=equation-]")
    }


@pytest.fixture(scope="module")
def source_pages(site_directory):
    """Map the path of each module's source page to the module's source code."""
    pages = {}
    for path in REPOSITORY_ROOT.glob("mathlib/**/*.py"):
        name = path.relative_to(REPOSITORY_ROOT).with_suffix("").as_posix()
        page = site_directory / f"_modules/{name.removesuffix('/__init__')}.html"
        pages[page.resolve()] = path.read_text(encoding="utf-8")
    return pages


@pytest.fixture(scope="module")
def api_targets(site_directory):
    """Map each name on the API page to the target of its "[source]" link."""
    path = site_directory / "chapters/api.html"
    return {
        entry["id"]: resolve_link(path, entry.select_one("a:has(.viewcode-link)"))
        for entry in parse_page(path).select("dt.sig")
    }


def find_code_links(equation):
    sibling = equation.find_next_sibling()
    return sibling.select("a") if sibling and "in-the-code" in sibling.get("class", []) else []


def iter_function_citations(scope, prefix=""):
    """Yield (label, qualified name) for each ``eq`` role in a function's or method's docstring."""
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from iter_function_citations(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef):
            for label in EQ_ROLE_PATTERN.findall(ast.get_docstring(node) or ""):
                yield label, prefix + node.name


def test_equation_links_only_to_citing_functions_outside_the_api_page(
    equations, source_pages, api_targets
):
    citations = {
        (label, (path, qualname))
        for path, source in source_pages.items()
        for label, qualname in iter_function_citations(ast.parse(source))
    }
    expected = {
        (label, target) for label, target in citations if target not in api_targets.values()
    }
    assert set() < expected < citations
    actual = {
        (label, resolve_link(path, link))
        for label, (path, element) in equations.items()
        for link in find_code_links(element)
    }
    assert actual == expected


def test_linked_function_links_back_to_its_equation(equations):
    for path, element in equations.values():
        for link in find_code_links(element):
            source_path, anchor = resolve_link(path, link)
            back_links = parse_page(source_path).find(id=anchor).select("a.in-the-book")
            targets = [resolve_link(source_path, back_link) for back_link in back_links]
            assert (path.resolve(), element["id"]) in targets, anchor


def test_source_page_shows_each_role_as_the_equation_number(equations, source_pages):
    for path, source in source_pages.items():
        page = parse_page(path)
        labels = EQ_ROLE_PATTERN.findall(source)
        expected = [equations[label][1].select_one(".eqno").text for label in labels]
        assert [link.text for link in page.select("a.in-the-book")] == expected, path
        assert ":eq:" not in page.article.text, path


def test_api_entry_links_to_its_own_source(api_targets, equations):
    assert api_targets
    for name, (path, anchor) in api_targets.items():
        member = resolve_name(name)
        source = inspect.getsource(getattr(member, "fget", getattr(member, "func", member)))
        expected = EQ_ROLE_PATTERN.sub(
            lambda role: equations[role[1]][1].select_one(".eqno").text, source
        )
        displayed = parse_page(path).find(id=anchor).text.replace("[docs]", "")
        assert "".join(expected.split()) in "".join(displayed.split()), name
