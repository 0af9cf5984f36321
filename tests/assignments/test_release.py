"""Release the assignments, and inspect the released notebooks and their sources."""

import re
import runpy
from pathlib import Path

import nbformat
import pytest
from support import REPOSITORY_ROOT

COURSE_ROOT = REPOSITORY_ROOT / "assignments"
ASSIGNMENT_NAMES = sorted(path.name for path in (COURSE_ROOT / "source").iterdir() if path.is_dir())
HIDDEN_REGION = re.compile(r"# BEGIN (?:SOLUTION|HIDDEN TESTS)\n(.*?)# END", re.DOTALL)


def read_notebook(directory, name):
    return nbformat.read(directory / name / f"{name}.ipynb", as_version=4)


def get_flagged_cells(notebook, flag):
    return {
        cell.metadata.nbgrader.grade_id: cell
        for cell in notebook.cells
        if cell.metadata.get("nbgrader", {}).get(flag)
    }


def release_assignments(output_directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(COURSE_ROOT)  # as when Python runs the script
        runpy.run_path(COURSE_ROOT / "release.py")["release_assignments"](output_directory)


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    release_assignments(directory)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("name", ASSIGNMENT_NAMES)
def test_released_notebook_has_setup_instructions_and_no_myst_syntax(release_directory, name):
    cells = read_notebook(release_directory, name).cells
    for instruction in ["`python run.py lab`", "`notebooks` folder", '`pip install ".[chapters]"`']:
        assert instruction in cells[0].source
    text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert not re.search(r"\{[\w:]+\}`|:::|```\{|^\(.*\)=$", text, re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("name", ASSIGNMENT_NAMES)
def test_released_notebook_inlines_checks_module(release_directory, name):
    checks = get_flagged_cells(read_notebook(release_directory, name), "locked")["checks"]
    assert checks.source == (COURSE_ROOT / "checks.py").read_text().strip()


@pytest.mark.slow
@pytest.mark.parametrize("name", ASSIGNMENT_NAMES)
def test_released_notebook_omits_answers_rubrics_hidden_tests_and_outputs(release_directory, name):
    source, released_notebook = (
        read_notebook(COURSE_ROOT / "source", name),
        read_notebook(release_directory, name),
    )
    hidden_texts = [part for cell in source.cells for part in HIDDEN_REGION.findall(cell.source)]
    hidden_texts += [
        cell.source
        for cell in get_flagged_cells(source, "solution").values()
        if cell.cell_type == "markdown"
    ]
    # Short lines, such as "for i in rows:", can recur by chance.
    lines = {line.strip() for part in hidden_texts for line in part.splitlines()}
    lines = {line for line in lines if len(line) > 30}
    text = "\n".join(cell.source for cell in released_notebook.cells)
    assert lines
    assert [line for line in lines if line in text] == []
    assert not re.search("Rubric|BEGIN|hidden_test", nbformat.writes(released_notebook))
    assert not any(cell.get("outputs") for cell in released_notebook.cells)


@pytest.mark.slow
def test_release_assignments_does_not_overwrite_existing_notebook(release_directory, tmp_path):
    directory = release_directory.copy(tmp_path / "again")
    answers = directory / "ridge/ridge.ipynb"
    answers.write_text("An evening's work")
    release_assignments(directory)
    assert answers.read_text() == "An evening's work"


@pytest.mark.slow
def test_release_assignments_writes_only_notebooks(release_directory):
    files = sorted(
        path.relative_to(release_directory)
        for path in release_directory.rglob("*")
        if path.is_file()
    )
    assert files == [Path(name, f"{name}.ipynb") for name in ASSIGNMENT_NAMES]
    assert not list(COURSE_ROOT.rglob("*.db"))


@pytest.mark.parametrize("name", ASSIGNMENT_NAMES)
def test_source_rubric_points_sum_to_cell_points(name):
    source = read_notebook(COURSE_ROOT / "source", name)
    for question, cell in get_flagged_cells(source, "solution").items():
        if cell.metadata.nbgrader.grade:
            points = re.findall(r"\s(\d): ", cell.source.partition("Rubric.")[2])
            assert sum(map(int, points)) == cell.metadata.nbgrader.points, question


@pytest.mark.parametrize("name", ASSIGNMENT_NAMES)
def test_source_notebook_is_stored_executed_in_order(name):
    code = [
        cell
        for cell in read_notebook(COURSE_ROOT / "source", name).cells
        if cell.cell_type == "code"
    ]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert any(cell.outputs for cell in code)


@pytest.mark.parametrize("name", ASSIGNMENT_NAMES)
def test_source_test_cells_have_no_output(name):
    """The stored outputs suffice, because nbval compares a fresh run with them."""
    source = read_notebook(COURSE_ROOT / "source", name)
    tests = [
        cell
        for cell in get_flagged_cells(source, "grade").values()
        if cell.metadata.nbgrader.locked
    ]
    assert tests
    assert [cell.id for cell in tests if cell.outputs] == []
