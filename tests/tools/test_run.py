"""The commands of run.py, in a copy of the project. None may overwrite a user's file."""

import ast
import hashlib
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from support import REPOSITORY_ROOT

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
USER_TEXT = "Saved by the user"
ASSIGNMENT = "_build/assignments/ridge/ridge.ipynb"
PAGE = "_build/html/index.html"
PDF = "_build/shrink-and-select.pdf"
OUTPUTS = {"assignments": ASSIGNMENT, "book": PAGE, "pdf": PDF}


class FakeProject:
    """Runs the real run.py, with fakes for pip, Jupyter Book, nbgrader and LaTeX."""

    def __init__(self, root):
        self.root = root
        self.output_text = "Version 1"
        self.notebook_names = ["ridge", "selection"]
        self.python_version = PYTHON_VERSION
        self.should_fail = False
        self.installs = []
        self.commands = []
        self.build_environment = None
        self.venv_count = 0

    def run_command(self, command):
        sys.argv[:] = ["run.py", command]
        runpy.run_path(str(self.root / "run.py"), run_name="__main__")

    def write_file(self, name, text=USER_TEXT):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def find_files_with_text(self, text):
        files = (path for path in self.root.rglob("*") if path.is_file())
        return [path for path in files if path.read_bytes() == text.encode()]

    def create_venv(self, directory, clear=False, **options):
        if clear:
            shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(exist_ok=True)
        self.python_version = PYTHON_VERSION
        self.venv_count += 1

    def run_program(self, command, **options):
        arguments = [Path(command[0]).name, *command[1:]]
        stdout = ""
        self.commands.append(arguments)
        if arguments == ["pip", "--version"]:
            if not (self.root / ".venv").exists():
                raise FileNotFoundError
            stdout = f"pip 26 from {self.root / '.venv/lib/pip'} (python {self.python_version})"
        elif "install" in arguments:
            self.installs.append(arguments)
        elif self.should_fail:
            return subprocess.CompletedProcess(command, 1, b"")
        elif arguments[0] == "jupyter-book":
            self.build_environment = options["env"]
            paths = [
                argument.partition("=")[2]
                for argument in arguments
                if argument.startswith("--path-output")
            ]
            output = Path(*paths) / "_build"
            for name in ["html/index.html", "latex/shrink-and-select.pdf"]:
                self.write_file(output / name, self.output_text)
            for name in self.notebook_names:
                chapter = (self.root / f"chapters/{name}.ipynb").read_text()
                self.write_file(output / f"notebooks/{name}.ipynb", chapter)
        elif "assignments/release.py" in arguments:
            for name in self.notebook_names:
                self.write_file(Path(arguments[-1], name, f"{name}.ipynb"), self.output_text)
        return subprocess.CompletedProcess(command, 0, stdout)


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "project"
    shutil.copytree(REPOSITORY_ROOT / "tools", root / "tools")
    for name in ("run.py", "pyproject.toml", "requirements.txt"):
        shutil.copy(REPOSITORY_ROOT / name, root)
    project = FakeProject(root)
    for name in project.notebook_names:
        project.write_file(f"chapters/{name}.ipynb", f"On {name}")
    monkeypatch.syspath_prepend(root)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(venv, "create", project.create_venv)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(subprocess, "run", project.run_program)
    monkeypatch.setattr(subprocess, "call", lambda *a, **k: project.run_program(*a, **k).returncode)
    yield project
    for name in ("tools", "tools.environment", "tools.outputs", "tools.user_notebooks"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("command", ["assignments", "book", "pdf", "lab"])
def test_command_preserves_unrelated_user_files(project, command):
    directories = ["", "assignments/", "assignments/ridge/", "html/", "print/", "jupyter_execute/"]
    saved = [project.write_file(f"_build/{directory}mine.ipynb") for directory in directories]
    project.run_command(command)
    project.run_command(command)
    assert sorted(project.find_files_with_text(USER_TEXT)) == sorted(saved)


@pytest.mark.parametrize(
    "has_manifest", [True, False], ids=["in manifest", "no manifest, as in 0.1.0"]
)
@pytest.mark.parametrize("command", ["assignments", "pdf"])
def test_command_with_modified_output_writes_one_numbered_copy(
    project, command, has_manifest, capsys
):
    if has_manifest:
        project.run_command(command)
    edited = project.write_file(OUTPUTS[command])
    numbered_copy = edited.with_stem(f"{edited.stem}-2")
    for project.output_text in ("Version 2", "Version 3"):
        project.run_command(command)
        assert edited.read_text() == USER_TEXT
        assert numbered_copy.read_text() == project.output_text
        assert numbered_copy.name in capsys.readouterr().out
    assert set(edited.parent.glob(f"{edited.stem}*")) == {edited, numbered_copy}


def test_assignments_preserves_modified_numbered_copy(project):
    first = project.write_file(ASSIGNMENT)
    project.run_command("assignments")
    second = project.write_file(first.with_stem("ridge-2"))
    project.run_command("assignments")
    project.run_command("book")
    assert set(project.find_files_with_text(USER_TEXT)) == {first, second}


def test_book_with_modified_page_moves_it_and_prints_backup_path(project, capsys):
    for text in ("Monday's notes", "Tuesday's notes"):
        page = project.write_file(PAGE, text)
        project.run_command("book")
        assert page.read_text() == project.output_text
        [backup] = project.find_files_with_text(text)
        assert str(backup.parents[1]) in capsys.readouterr().out
    assert project.find_files_with_text("Monday's notes")


@pytest.mark.parametrize("command", OUTPUTS)
def test_command_with_unmodified_output_replaces_it(project, command):
    project.run_command(command)
    project.output_text = "Version 2"
    project.run_command(command)
    assert (project.root / OUTPUTS[command]).read_text() == "Version 2"
    assert project.find_files_with_text("Version 1") == []


def test_assignments_removes_withdrawn_notebook_unless_modified(project):
    project.run_command("assignments")
    answered = project.write_file(ASSIGNMENT)
    project.notebook_names = []
    project.run_command("assignments")
    assert list(project.root.glob("_build/**/*.ipynb")) == [answered]


@pytest.mark.skipif(
    os.name == "nt", reason="Creating a symbolic link needs a privilege on Windows."
)
def test_assignments_does_not_write_through_symlink(project):
    project.run_command("assignments")
    answers = project.write_file("answers.ipynb")
    (project.root / ASSIGNMENT).unlink()
    (project.root / ASSIGNMENT).symlink_to(answers)
    project.run_command("assignments")
    assert (project.root / ASSIGNMENT).read_text() == answers.read_text() == USER_TEXT


def read_user_notebooks(project):
    return {path.stem: path.read_text() for path in project.root.glob("notebooks/*.ipynb")}


def test_lab_opens_copies_and_edit_opens_sources(project):
    project.run_command("lab")
    assert project.commands[-1] == ["jupyter", "lab", "notebooks"]
    assert read_user_notebooks(project) == {"ridge": "On ridge", "selection": "On selection"}
    project.run_command("edit")
    assert project.commands[-1] == ["jupyter", "lab", "chapters"]


def test_lab_on_sigint_leaves_handling_to_jupyterlab(project, monkeypatch):
    def run_with_sigint(command, **options):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            pytest.fail("SIGINT would kill JupyterLab before its confirmation prompt.")
        return project.run_program(command, **options)

    project.run_command("lab")
    monkeypatch.setattr(subprocess, "run", run_with_sigint)
    project.run_command("lab")


def test_lab_with_unchanged_sources_preserves_notebooks_and_skips_build(project):
    project.run_command("lab")
    project.write_file("notebooks/ridge.ipynb")
    project.write_file("notebooks/mine.ipynb")
    for command in ("book", "pdf", "assignments", "edit"):
        project.run_command(command)
    project.commands.clear()
    project.run_command("lab")
    assert project.commands == [["jupyter", "lab", "notebooks"]]
    assert read_user_notebooks(project) == {
        "ridge": USER_TEXT,
        "mine": USER_TEXT,
        "selection": "On selection",
    }


def test_lab_with_changed_chapter_replaces_only_unmodified_copy(project, capsys):
    project.run_command("lab")
    project.write_file("notebooks/ridge.ipynb")
    project.write_file("chapters/selection.ipynb", "Second")
    project.run_command("lab")
    assert read_user_notebooks(project) == {"ridge": USER_TEXT, "selection": "Second"}
    for text in ("Third", "Fourth"):
        project.write_file("chapters/ridge.ipynb", text)
        project.run_command("lab")
        assert read_user_notebooks(project) == {
            "ridge": USER_TEXT,
            "ridge-2": text,
            "selection": "Second",
        }
        assert "ridge-2.ipynb" in capsys.readouterr().out
    project.write_file("notebooks/ridge-2.ipynb")
    project.write_file("chapters/ridge.ipynb", "Fifth")
    project.run_command("lab")
    assert read_user_notebooks(project).items() >= {("ridge-2", USER_TEXT), ("ridge-3", "Fifth")}


def test_lab_preserves_preexisting_notebook(project):
    project.write_file("notebooks/ridge.ipynb")
    project.run_command("lab")
    assert read_user_notebooks(project).items() >= {("ridge", USER_TEXT), ("ridge-2", "On ridge")}


def test_lab_with_renamed_notebook_writes_new_copy(project):
    project.run_command("lab")
    project.write_file("notebooks/ridge.ipynb").rename(project.root / "notebooks/mine.ipynb")
    project.run_command("lab")
    assert read_user_notebooks(project).items() >= {("mine", USER_TEXT), ("ridge", "On ridge")}


def test_book_on_failure_preserves_previous_output(project):
    project.run_command("book")
    project.should_fail = True
    with pytest.raises(SystemExit, match="1"):
        project.run_command("book")
    assert (project.root / PAGE).read_text() == project.output_text


def test_venv_of_another_python_is_moved_to_backup(project):
    project.write_file(".venv/notes.txt")
    project.python_version = "3.11"
    project.run_command("lab")
    [backup] = project.find_files_with_text(USER_TEXT)
    assert backup.is_relative_to(project.root / "_build/kept")
    assert project.venv_count == 1


@pytest.mark.parametrize(
    ("old", "new", "install_count"),
    [("line-length = 100", "line-length = 90", 1), ('"tqdm>', '"rich", "tqdm>', 2)],
)
def test_venv_after_pyproject_edit_is_not_recreated(project, old, new, install_count):
    project.run_command("lab")
    notes = project.write_file(".venv/notes.txt")
    pyproject = project.root / "pyproject.toml"
    pyproject.write_bytes(pyproject.read_bytes().replace(old.encode(), new.encode()))
    project.run_command("lab")
    assert notes.exists()
    assert project.venv_count == 1
    assert len(project.installs) == install_count


def test_command_installs_its_group_once_with_locked_versions(project):
    for command in ("assignments", "book", "lab", "assignments", "pdf"):
        project.run_command(command)
    assignments, book = project.installs
    assert {"--group=assignments", "--constraint=requirements.txt"} <= set(assignments)
    assert {"--group=book", "--constraint=requirements.txt"} <= set(book)


def test_run_on_older_python_exits_with_required_version(project, monkeypatch):
    ast.parse((REPOSITORY_ROOT / "run.py").read_bytes(), feature_version=(3, 7))
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"needs Python 3\.15"):
        patch.setattr(sys, "version_info", (3, 14, 0))
        project.run_command("book")
    assert "tools" not in sys.modules  # an older Python may be unable to parse it


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_pdf_without_make_names_the_package(project, monkeypatch, platform):
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(shutil, "which", lambda name: name != "make")
    with pytest.raises(SystemExit, match=r": make$"):
        project.run_command("pdf")


def test_pdf_on_windows_passes_the_absolute_path_of_make_bat(project, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(shutil, "which", lambda name: name != "make")
    project.run_command("pdf")
    make = Path(project.build_environment["MAKE"])
    assert f"--path-output={make.parents[2]}" in project.commands[-1]
    assert make.is_absolute()
    assert make.parts[-3:] == ("_build", "latex", "make.bat")


def test_quick_runs_static_checks_and_deselects_slow_tests_notebooks_and_site(project):
    project.run_command("test")
    *static_checks, full_run = project.commands[-4:]
    project.run_command("quick")
    assert project.commands[-4:-1] == static_checks
    assert [command[0] for command in static_checks] == ["ruff", "ruff", "mypy"]
    assert full_run == ["pytest", "--numprocesses=2"]
    selection = ["-m", "not slow", "--ignore=tests/site", "tests", "mathlib", "README.md"]
    assert project.commands[-1] == full_run + selection


def test_manifests_and_stamp_of_release_0_2_0_are_understood(project):
    checksum = hashlib.sha256(b"From 0.2.0").hexdigest()
    for name in (PAGE, "notebooks/ridge.ipynb"):
        project.write_file(name, "From 0.2.0")
    project.write_file("_build/.book.sha256.json", json.dumps({"html/index.html": checksum}))
    manifest = {"edition": "0" * 64, "given": {"ridge.ipynb": checksum}}
    project.write_file("notebooks/.edition.json", json.dumps(manifest))
    project.write_file(".venv/installed-book", repr([{"version": "0.2.0"}]))
    project.run_command("book")
    project.run_command("lab")
    assert project.find_files_with_text("From 0.2.0") == []
    assert read_user_notebooks(project) == {"ridge": "On ridge", "selection": "On selection"}
    assert (project.venv_count, len(project.installs)) == (0, 1)


def test_lock_pins_only_final_releases():
    lines = (REPOSITORY_ROOT / "requirements.txt").read_text().splitlines()
    pins = [line.split()[0].split("==") for line in lines]
    assert all(version.replace(".post", "").replace(".", "").isdigit() for _, version in pins)
