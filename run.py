"""Install what a command needs into .venv, and run that command."""

import argparse
import shutil
import signal
import subprocess
import sys

# An older Python must reach this check, so this file uses only syntax that it can parse.
if sys.version_info < (3, 15):  # noqa: UP036
    sys.exit(f"This project needs Python 3.15 or later, and this is {sys.version.split()[0]}.")

from tools.environment import (
    BATCH_ENVIRON,
    INTERACTIVE_ENVIRON,
    OUTPUT_DIRECTORY,
    PROJECT_ROOT,
    install_dependency_group,
    run_program,
)
from tools.outputs import create_build_directory, install_outputs, list_files
from tools.user_notebooks import UserNotebooks, compute_source_checksum

PDF_NAME = "shrink-and-select.pdf"
# Maps a file that the PDF build needs to the Debian or Ubuntu package that provides it.
LATEX_PACKAGES = {
    "xelatex": "texlive-xetex",
    "latexmk": "latexmk",
    "xindy": "xindy",
    "tabulary.sty": "texlive-latex-extra",
    "fontspec.sty": "texlive-latex-recommended",
    "pzdr.tfm": "texlive-fonts-recommended",
    "FreeSerif.otf": "fonts-freefont-otf",
}
if sys.platform != "win32":  # on Windows, Sphinx's make.bat runs latexmk
    LATEX_PACKAGES["make"] = "make"


def build_site() -> None:
    """Build the book as a web site, in _build/html."""
    install_dependency_group("book")
    # Start from an empty directory, because Sphinx does not repeat a cached page's warnings.
    with create_build_directory() as directory:
        run_jupyter_book("--nitpick", "--keep-going", f"--path-output={directory}")
        files = list_files(directory / "_build", "html", "jupyter_execute")
        install_outputs(files, OUTPUT_DIRECTORY, "book", preserve_names=True)
    print("The book is", OUTPUT_DIRECTORY / "html/index.html")


def build_pdf() -> None:
    """Build the book as a PDF, in _build."""
    missing = [package for name, package in LATEX_PACKAGES.items() if not has_latex_file(name)]
    if missing:
        sys.exit(f"The PDF needs these packages (Debian's names): {' '.join(missing)}")
    install_dependency_group("book")
    with create_build_directory() as directory:
        latex_directory = directory / "_build/latex"
        # Jupyter Book runs MAKE with cwd=latex_directory, which Windows does not search.
        make = str(latex_directory / "make.bat") if sys.platform == "win32" else "make"
        environ = BATCH_ENVIRON | {"MAKE": make}
        run_jupyter_book("--builder=pdflatex", f"--path-output={directory}", environ=environ)
        install_outputs({PDF_NAME: latex_directory / PDF_NAME}, OUTPUT_DIRECTORY, "pdf")
    print("The PDF is in", OUTPUT_DIRECTORY)


def run_all_tests() -> None:
    """Run ruff, mypy and every test, including nbval on every notebook."""
    install_dependency_group("test")
    run_static_checks()
    run_program("pytest", "--numprocesses=2")


def run_quick_tests() -> None:
    """Run ruff, mypy, and the unit tests and doctests that are not marked slow."""
    install_dependency_group("test")
    run_static_checks()
    selection = ["-m", "not slow", "--ignore=tests/site", "tests", "mathlib", "README.md"]
    # A thread pool in each worker would oversubscribe the cores.
    environ = BATCH_ENVIRON | {"OPENBLAS_NUM_THREADS": "1"}
    run_program("pytest", "--numprocesses=2", *selection, environ=environ)


def open_user_notebooks() -> None:
    """Open your own copies of the chapters in JupyterLab."""
    install_dependency_group("book")
    notebooks = UserNotebooks(PROJECT_ROOT / "notebooks")
    source_checksum = compute_source_checksum(PROJECT_ROOT)
    if not notebooks.is_up_to_date(source_checksum):
        print("Making your notebooks, which takes up to a minute.", flush=True)
        with create_build_directory() as directory:
            options = ["--builder=custom", "--custom-builder=notebooks"]
            options.append(f"--path-output={directory}")
            run_program("jupyter-book", "build", *options, ".", quiet=True)
            notebooks.update(sorted(directory.glob("_build/notebooks/*.ipynb")), source_checksum)
    run_jupyterlab("notebooks")


def open_chapter_sources() -> None:
    """Open the chapters' sources in JupyterLab."""
    install_dependency_group("book")
    run_jupyterlab("chapters")


def release_assignments() -> None:
    """Write the students' copies of the assignments, in _build/assignments."""
    install_dependency_group("assignments")
    with create_build_directory() as directory:
        run_program("python", "assignments/release.py", str(directory / "assignments"))
        install_outputs(list_files(directory, "assignments"), OUTPUT_DIRECTORY, "assignments")
    print("The students' copies are in", OUTPUT_DIRECTORY / "assignments")


def run_jupyter_book(*options: str, environ: dict[str, str] = BATCH_ENVIRON) -> None:
    """Execute every chapter and build the book, treating warnings as errors."""
    print("Running every chapter, which takes a few minutes.", flush=True)
    # Hide stdout, which ends by telling the user to open the temporary build directory.
    arguments = ["build", "--warningiserror", *options, "."]
    run_program("jupyter-book", *arguments, environ=environ, quiet=True)


def has_latex_file(name: str) -> bool:
    """Return whether ``name`` is installed: a TeX file if it has a suffix, else an executable."""
    if "." not in name or not shutil.which("kpsewhich"):
        return bool(shutil.which(name))
    return subprocess.call(["kpsewhich", name], stdout=subprocess.DEVNULL) == 0


def run_static_checks() -> None:
    run_program("ruff", "check")
    run_program("ruff", "format", "--check")
    run_program("mypy")


def run_jupyterlab(directory: str) -> None:
    # JupyterLab handles SIGINT itself. Python's handler would kill it and print a traceback.
    previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
    run_program("jupyter", "lab", directory, environ=INTERACTIVE_ENVIRON)
    signal.signal(signal.SIGINT, previous_handler)


COMMANDS = {
    "book": build_site,
    "pdf": build_pdf,
    "test": run_all_tests,
    "quick": run_quick_tests,
    "lab": open_user_notebooks,
    "edit": open_chapter_sources,
    "assignments": release_assignments,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for command, function in COMMANDS.items():
        subparsers.add_parser(command, help=function.__doc__)
    COMMANDS[parser.parse_args().command]()
