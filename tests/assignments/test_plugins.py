"""Autograde intact and damaged submissions, with the course's nbgrader_config.py."""

import os
import shutil
import sys
from copy import deepcopy
from pathlib import Path

import matplotlib
import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell
from nbgrader.api import Gradebook
from nbgrader.converters import Autograde, GenerateAssignment
from nbgrader.converters.base import NbGraderException
from nbgrader.coursedir import CourseDirectory
from support import REPOSITORY_ROOT
from traitlets.config.loader import PyFileConfigLoader

# nbgrader's gradebook raises this harmless warning, a RuntimeWarning, for each new submission.
pytestmark = [
    pytest.mark.filterwarnings("ignore:Object of type .* not in session"),
    pytest.mark.slow,
]

COURSE_ROOT = REPOSITORY_ROOT / "assignments"
ASSIGNMENT_NAMES = sorted(path.name for path in (COURSE_ROOT / "source").iterdir())


class Course:
    """A copy of the course directory with its own gradebook, as in the lecturers' guide."""

    def __init__(self, root):
        self.root = root
        shutil.copytree(COURSE_ROOT / "source", root / "source")
        GenerateAssignment(self.get_course_directory("*"), config=self.load_config()).start()

    def load_config(self):
        config = PyFileConfigLoader("nbgrader_config.py", str(COURSE_ROOT)).load_config()
        config.CourseDirectory.root = str(self.root)
        return config

    def get_course_directory(self, name, student="*"):
        return CourseDirectory(config=self.load_config(), assignment_id=name, student_id=student)

    def read_notebook(self, subdirectory, name):
        return nbformat.read(self.root / subdirectory / name / f"{name}.ipynb", as_version=4)

    def create_answered_notebook(self, name):
        """Return the released notebook with the model answers filled in."""
        notebook = self.read_notebook("release", name)
        source = self.read_notebook("source", name)
        for cell, source_cell in zip(notebook.cells, source.cells, strict=True):
            if cell.metadata.get("nbgrader", {}).get("solution"):
                cell.source = source_cell.source
        return notebook

    def submit_notebook(self, name, student, notebook, filename=None):
        path = self.root / "submitted" / student / name / (filename or f"{name}.ipynb")
        path.parent.mkdir(parents=True, exist_ok=True)
        nbformat.write(notebook, path)
        return path

    def run_autograde(self, name, student, **execute_options):
        """Return the score and the maximum score of each graded cell, by name."""
        config = self.load_config()
        config.Execute.update(execute_options)
        directory = self.get_course_directory(name, student)
        Autograde(directory, config=config).start()
        with Gradebook(directory.db_url, directory.course_id) as gradebook:
            grades = gradebook.find_submission_notebook(name, name, student).grades
            return {grade.name: (grade.auto_score, grade.max_score) for grade in grades}

    def restore_cells(self, notebook, name="ridge"):
        """Run only the RestoreCells preprocessor, which needs no kernel."""
        from plugins.restore_cells import RestoreCells

        ids = {"student": "ada", "assignment": name, "notebook": name}
        restored, _ = RestoreCells(config=self.load_config())(notebook, {"nbgrader": ids})
        nbformat.validate(restored)
        return restored


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(COURSE_ROOT)  # as nbgrader does with its working directory
        # A new gradebook calls the alembic program.
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        if sys.dont_write_bytecode:  # or every kernel would compile pandas and SciPy again
            patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
            patch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.mktemp("bytecode")))
        with matplotlib.rc_context():  # a notebook that runs in this process sets a style
            yield Course(tmp_path_factory.mktemp("course"))


def get_cell_index(notebook, name):
    return [cell.id for cell in notebook.cells].index(name)


def get_cell(notebook, name):
    return notebook.cells[get_cell_index(notebook, name)]


def delete_cell(notebook, name):
    return notebook.cells.pop(get_cell_index(notebook, name))


def insert_cell_after(notebook, name, cell):
    notebook.cells.insert(get_cell_index(notebook, name) + 1, cell)


def duplicate_cell(notebook, name):
    """Insert a copy with the same metadata and a new id, as JupyterLab does."""
    copy = deepcopy(get_cell(notebook, name))
    copy.id = f"{name}-copy"
    insert_cell_after(notebook, name, copy)
    return copy


def change_cell_type(notebook, name, new_cell):
    cell = get_cell(notebook, name)
    notebook.cells[get_cell_index(notebook, name)] = new_cell(
        cell.source, id=name, metadata=cell.metadata
    )


def get_cell_contents(notebook):
    return [(cell.cell_type, cell.source, cell.metadata) for cell in notebook.cells]


@pytest.mark.parametrize("name", ASSIGNMENT_NAMES)
def test_gradebook_totals_match_totals_stated_in_notebook(course, name):
    directory = course.get_course_directory(name)
    with Gradebook(directory.db_url, directory.course_id) as gradebook:
        notebook = gradebook.find_notebook(name, name)
        manual_names = {cell.name for cell in notebook.solution_cells}
        autograded_score = sum(
            cell.max_score for cell in notebook.grade_cells if cell.name not in manual_names
        )
        statement = f"There are {notebook.max_score:g} marks: {autograded_score:g} from tests"
    assert statement in course.read_notebook("release", name).cells[0].source


@pytest.mark.parametrize("name", ASSIGNMENT_NAMES)
def test_restore_cells_leaves_intact_submission_unchanged(course, caplog, name):
    assert get_cell_contents(
        course.restore_cells(course.create_answered_notebook(name), name)
    ) == get_cell_contents(course.create_answered_notebook(name))
    assert "the cell" not in caplog.text


@pytest.mark.parametrize("name", ASSIGNMENT_NAMES)
def test_unanswered_notebook_fails_every_test_cell(course, name):
    namespace = {}
    released = course.read_notebook("release", name)
    source = course.read_notebook("source", name)
    for released_cell, source_cell in zip(released.cells, source.cells, strict=True):
        flags = released_cell.metadata.get("nbgrader", {})
        if flags.get("locked") and flags.get("grade"):
            with pytest.raises((NotImplementedError, NameError)):
                exec(source_cell.source, namespace)
        elif flags.get("locked"):
            exec(released_cell.source, namespace)
        elif flags and not flags["grade"]:
            function_stub = released_cell.source.partition("\n\n\n")[0]
            exec(function_stub, namespace)


def test_autograde_damaged_submission_fails_only_wrong_answers(course, caplog):
    notebook = course.create_answered_notebook("ridge")
    get_cell(notebook, "fit").source = get_cell(notebook, "fit").source.replace(
        "    return", "    print('A harmless warning', file=sys.stderr)\n    return"
    )
    duplicate_cell(notebook, "fit")
    duplicate_cell(notebook, "fit-hidden")
    delete_cell(notebook, "data")
    delete_cell(notebook, "interval-hidden")
    change_cell_type(notebook, "interval", new_markdown_cell)
    notebook.cells.append(delete_cell(notebook, "forward"))
    get_cell(notebook, "df").source = "def k_for_df(raw, df):\n    while len(raw) == 20: pass"
    get_cell(notebook, "located").source += (
        "\ndef located_slopes(raw, y, k, guess):"
        "\n    return ml.ridge(raw, y, k=k, prior_mean=guess).coef"
    )
    get_cell(notebook, "located-visible").source = "pass"
    get_cell(notebook, "shortcut").source = "YOUR ANSWER HERE"
    course.submit_notebook("ridge", "damaged", notebook, "ridge (1).ipynb")

    def get_timeout(cell):
        return 1 if cell.id == "df-hidden" else 60

    grades = course.run_autograde("ridge", "damaged", timeout_func=get_timeout)
    failed_cells = {
        name for name, (score, max_score) in grades.items() if score not in (None, max_score)
    }
    assert failed_cells == {
        "df-visible",
        "df-hidden",
        "located-visible",
        "located-hidden",
        "shortcut",
    }
    assert sum(score or 0 for score, _ in grades.values()) == 30 - 5 - 6
    assert "damaged: the cell 'df-hidden' was stopped" in caplog.text


def test_autograde_dead_kernel_logs_cell(course, caplog):
    notebook = course.create_answered_notebook("ridge")
    notebook.cells.insert(0, new_code_cell("import os; os._exit(0)"))
    course.submit_notebook("ridge", "fatal", notebook)
    with pytest.raises(NbGraderException):
        course.run_autograde("ridge", "fatal")
    assert "fatal: Python died, or could not be interrupted, at the cell 'import os;" in caplog.text


def test_autograde_truncated_file_logs_remedy(course, caplog):
    path = course.submit_notebook("ridge", "short", course.create_answered_notebook("ridge"))
    path.write_text(path.read_text()[:1000])
    with pytest.raises(NbGraderException):
        course.run_autograde("ridge", "short")
    assert "Ask for the file again" in caplog.text


def test_autograde_two_misnamed_notebooks_raises_and_renames_neither(course, caplog):
    paths = [
        course.submit_notebook(
            "ridge", "two", course.create_answered_notebook("ridge"), f"{n}.ipynb"
        )
        for n in "ab"
    ]
    with pytest.raises(NbGraderException):
        course.run_autograde("ridge", "two")
    assert "only ridge.ipynb counts" in caplog.text
    assert sorted(paths[0].parent.iterdir()) == paths


def test_restore_cells_unrelated_notebook_raises(course):
    for other in [
        course.create_answered_notebook("gibbs"),
        nbformat.v4.new_notebook(cells=[new_code_cell("1")]),
    ]:
        with pytest.raises(NbGraderException, match="Ask for the right file"):
            course.restore_cells(other)


def reset_fields(notebook, *keys):
    """Discard the "metadata" or the "id" of every cell, as some editors do."""
    for cell in notebook.cells:
        cell.update({key: {"metadata": nbformat.NotebookNode(), "id": "x"}[key] for key in keys})


@pytest.mark.parametrize(
    ("damage", "expected_log"),
    [
        (lambda nb: delete_cell(nb, "imports"), "'imports' was deleted"),
        (lambda nb: delete_cell(nb, "fit-hidden"), "'fit-hidden' was deleted"),
        (lambda nb: delete_cell(nb, "text-4"), "'text-4' was deleted"),
        (lambda nb: insert_cell_after(nb, "df", delete_cell(nb, "fit")), "'fit' was moved"),
        (lambda nb: nb.cells.reverse(), "was moved"),
        (lambda nb: change_cell_type(nb, "fit", new_markdown_cell), "'fit' had become markdown"),
        (lambda nb: change_cell_type(nb, "verdict", new_code_cell), "'verdict' had become code"),
        (lambda nb: get_cell(nb, "fit-visible").update(source="pass"), "'fit-visible' differs"),
        (lambda nb: get_cell(nb, "fit-visible").metadata.nbgrader.update(points=50), ""),
        (lambda nb: reset_fields(nb, "metadata"), ""),
        (lambda nb: reset_fields(nb, "id"), ""),
        (
            lambda nb: duplicate_cell(nb, "shortcut").update(source="YOUR ANSWER HERE"),
            "blank copy is dropped",
        ),
    ],
)
def test_restore_cells_reverts_and_logs_damage(course, caplog, damage, expected_log):
    notebook = course.create_answered_notebook("ridge")
    damage(notebook)
    assert get_cell_contents(course.restore_cells(notebook)) == get_cell_contents(
        course.create_answered_notebook("ridge")
    )
    assert expected_log in caplog.text


def test_restore_cells_split_answer_keeps_both_cells_in_order(course):
    notebook = course.create_answered_notebook("ridge")
    duplicate_cell(notebook, "located").source = "second = 2"
    get_cell(notebook, "located").source = "first = 1"
    restored = course.restore_cells(notebook)
    first, second, test = restored.cells[get_cell_index(restored, "located") :][:3]
    assert [first.source, second.source, test.id] == ["first = 1", "second = 2", "located-visible"]
    assert second.metadata == {}


def test_restore_cells_answer_in_new_cell_is_not_overridden(course):
    notebook = course.create_answered_notebook("ridge")
    insert_cell_after(notebook, "text-4", new_code_cell(delete_cell(notebook, "fit").source))
    restored, namespace = course.restore_cells(notebook), {}
    for cell in restored.cells[: get_cell_index(restored, "fit-visible") + 1]:
        if cell.cell_type == "code":
            exec(cell.source, namespace)
    assert namespace["intercept"] == pytest.approx(10.6784, abs=1e-4)


def test_restore_cells_text_in_adjacent_cell_adds_note_for_marker(course):
    notebook = course.read_notebook("release", "ridge")
    insert_cell_after(notebook, "shortcut", new_markdown_cell("Too low."))
    restored = course.restore_cells(notebook)
    assert "in a cell beside it" in get_cell(restored, "shortcut").source
    assert restored.cells[get_cell_index(restored, "shortcut") + 1].source == "Too low."
    assert get_cell(restored, "verdict").source == "YOUR ANSWER HERE"


def test_restore_cells_without_ids_or_metadata_keeps_answers_before_tests(course):
    notebook = course.create_answered_notebook("ridge")
    answers = {
        name: get_cell(notebook, name).source for name in ["fit", "df", "interval", "forward"]
    }
    reset_fields(notebook, "id", "metadata")
    restored = course.restore_cells(notebook)
    sources = [cell.source for cell in restored.cells]
    for name, answer in answers.items():
        assert (
            get_cell_index(restored, "toy")
            < sources.index(answer)
            < get_cell_index(restored, f"{name}-visible")
        )


def test_restore_cells_preserves_attachments(course):
    notebook = course.create_answered_notebook("ridge")
    attachments = {"proof.png": {"image/png": "AAAA"}}
    get_cell(notebook, "shortcut").attachments = attachments
    assert get_cell(course.restore_cells(notebook), "shortcut").attachments == attachments
