"""What nbval does not check: the contents, unexecuted cells, alt text and untested equations."""

import ast
import json
import re

import pytest
import yaml
from support import REPOSITORY_ROOT, read_markdown

NOTEBOOKS = sorted((REPOSITORY_ROOT / "chapters").glob("*.ipynb"))
CHAPTERS = [path for path in NOTEBOOKS if path.stem[0].isdigit()][1:]
PAGES = NOTEBOOKS + sorted((REPOSITORY_ROOT / "chapters").glob("*.md"))
DISPLAY_PATTERN = re.compile(r"\$\$.*?\$\$(?: *\(([\w-]+)\))?", re.DOTALL)
# Such as "k = 0.25". An inclusion indicator's value and an index's range do not match.
HARD_CODED_SETTING_PATTERN = re.compile(r"[^\Wδ]\$? = \$?-?\d(?!, …)")


def read_code_cells(notebook):
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def find_tested_labels():
    labels = set()
    for path in (REPOSITORY_ROOT / "tests").rglob("test_*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            for mark in getattr(node, "decorator_list", []):
                if ast.unparse(mark).startswith("pytest.mark.equation("):
                    labels.update(argument.value for argument in mark.args)
    return labels


def test_toc_lists_every_page():
    toc = yaml.safe_load((REPOSITORY_ROOT / "_toc.yml").read_text(encoding="utf-8"))
    listed = [toc["root"], *(entry["file"] for part in toc["parts"] for entry in part["chapters"])]
    assert sorted(listed) == sorted(f"chapters/{page.stem}" for page in PAGES)


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_code_cells_were_executed_once_in_order(notebook):
    code = read_code_cells(notebook)
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert any(cell["outputs"] for cell in code)
    assert not any("NBVAL_" in "".join(cell["source"]) for cell in code)
    assert not any("nbval" in tag for cell in code for tag in cell["metadata"].get("tags", []))


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_figures_have_alt_text(notebook):
    for cell in read_code_cells(notebook):
        mime_types = {name for output in cell["outputs"] for name in output.get("data", {})}
        if (
            "image/png" in mime_types and "text/html" not in mime_types
        ):  # a slider has its own alt text
            assert len(cell["metadata"]["mystnb"]["image"]["alt"]) > 20


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_plot_labels_have_no_hard_coded_setting(notebook):
    nodes = (
        node
        for cell in read_code_cells(notebook)
        if "remove-cell" not in cell["metadata"].get("tags", [])
        for node in ast.walk(ast.parse("".join(cell["source"])))
    )
    constants = [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    labels = [text for text in constants if text.count("\n") < 3]  # the rest are pasted tables
    assert list(filter(HARD_CODED_SETTING_PATTERN.search, labels)) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_displayed_equations_have_labels(page):
    assert [
        match[0] for match in DISPLAY_PATTERN.finditer(read_markdown(page)) if not match[1]
    ] == []


@pytest.mark.slow
def test_equation_labels_match_test_markers():
    labels = {
        label for page in PAGES for label in DISPLAY_PATTERN.findall(read_markdown(page)) if label
    }
    assert labels == find_tested_labels()


@pytest.mark.parametrize("notebook", CHAPTERS, ids=lambda path: path.stem)
def test_chapter_has_required_sections_and_solved_exercises(notebook):
    text = read_markdown(notebook)
    parts = ["Before you start", "## Summary", "## Common mistakes", "## Exercises"]
    assert sorted(parts, key=text.index) == parts
    exercises = re.findall(r"\{exercise\} (easy|medium|hard), (.*)\n:label: (.*)", text)
    assert len(exercises) >= 5
    assert [label for *_, label in exercises] == re.findall(r"\{solution-start\} (.*)", text)
    for kind in ("pencil", "code", "interpret", "find the flaw"):
        assert any(kind in kinds for _, kinds, _ in exercises)


@pytest.mark.parametrize("notebook", CHAPTERS, ids=lambda path: path.stem)
def test_figures_have_captions(notebook):
    for cell in read_code_cells(notebook):
        mime_types = {name for output in cell["outputs"] for name in output.get("data", {})}
        if "image/png" in mime_types and "text/html" not in mime_types:
            assert len(cell["metadata"]["mystnb"]["figure"]["caption"]) > 20


@pytest.mark.parametrize("notebook", CHAPTERS, ids=lambda path: path.stem)
def test_visible_cells_have_no_assert(notebook):
    for cell in read_code_cells(notebook):
        if "remove-cell" not in cell["metadata"].get("tags", []):
            assert not re.search(r"^\s*assert ", "".join(cell["source"]), re.MULTILINE)


@pytest.mark.parametrize("notebook", CHAPTERS, ids=lambda path: path.stem)
def test_chapter_notes_have_citations(notebook):
    notes = (
        read_markdown(notebook)
        .partition("## Notes and further reading")[2]
        .partition("## Exercises")[0]
    )
    assert "{cite:" in notes


def test_glossary_links_match_unique_term_targets():
    pattern = re.compile(r"^\((term-[\w-]+)\)=", re.MULTILINE)
    defined = [target for page in PAGES for target in pattern.findall(read_markdown(page))]
    linked = re.findall(
        r"\(#(term-[\w-]+)\)", read_markdown(REPOSITORY_ROOT / "chapters/glossary.md")
    )
    assert len(defined) == len(set(defined))
    assert set(linked) == set(defined)
