"""Install the locked dependencies into .venv, one group at a time, and run its programs."""

import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

from tools.outputs import get_backup_directory, move_path

PROJECT_ROOT = Path(__file__).resolve().parents[1]
OUTPUT_DIRECTORY = PROJECT_ROOT / "_build"
VENV_DIRECTORY = PROJECT_ROOT / ".venv"
SCRIPTS_DIRECTORY = VENV_DIRECTORY / ("Scripts" if os.name == "nt" else "bin")
INTERACTIVE_ENVIRON = os.environ | {
    "PATH": f"{SCRIPTS_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
    "PYTHONUTF8": "1",
}
# On a slow machine, a progress bar would become part of a notebook cell's output.
BATCH_ENVIRON = INTERACTIVE_ENVIRON | {"TQDM_DISABLE": "1"}


def run_program(
    program: str, *arguments: str, environ: dict[str, str] = BATCH_ENVIRON, quiet: bool = False
) -> None:
    """Run an executable of .venv in the project root, and exit with its status if it fails.

    With ``quiet``, its stdout is shown only on failure. Its stderr is always shown.
    """
    command = [str(SCRIPTS_DIRECTORY / program), *arguments]
    stdout = subprocess.PIPE if quiet else None
    process = subprocess.run(command, cwd=PROJECT_ROOT, env=environ, stdout=stdout)
    if process.returncode:
        sys.stdout.buffer.write(process.stdout or b"")
        sys.exit(process.returncode)


def install_dependency_group(group: str) -> None:
    """Install the library, editable, and one dependency group of pyproject.toml into .venv.

    The stamp file ``.venv/installed-<group>`` stores the fingerprint of the last installation.
    If that is unchanged, nothing is installed.
    """
    fingerprint = _compute_fingerprint()
    stamp = VENV_DIRECTORY / f"installed-{group}"
    if stamp.exists() and stamp.read_text(encoding="utf-8") == fingerprint:
        return
    if not _is_venv_usable():
        _create_venv()
    # pip is about to change the versions that a stamp with another fingerprint describes.
    for other_stamp in VENV_DIRECTORY.glob("installed-*"):
        if other_stamp.read_text(encoding="utf-8") != fingerprint:
            other_stamp.unlink()
    # As a constraint file, the lock pins every version but adds no package.
    options = ["--no-compile", "--constraint=requirements.txt", f"--group={group}"]
    run_program("python", "-m", "pip", "install", *options, "--editable", ".[chapters]")
    stamp.write_text(fingerprint, encoding="utf-8")


def _compute_fingerprint() -> str:
    """Return the inputs of an installation as text. Tool settings, such as ruff's, are omitted."""
    pyproject = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    lock = (PROJECT_ROOT / "requirements.txt").read_text(encoding="utf-8")
    tables = [pyproject["project"], pyproject["dependency-groups"]]
    return repr([str(PROJECT_ROOT), sys.version, *tables, lock])


def _is_venv_usable() -> bool:
    """Return whether .venv runs, and was created at this path by this minor version of Python."""
    command = [str(SCRIPTS_DIRECTORY / "pip"), "--version"]
    try:
        process = subprocess.run(command, env=BATCH_ENVIRON, capture_output=True, encoding="utf-8")
    except OSError:
        return False
    version = f"(python {sys.version_info.major}.{sys.version_info.minor})"
    return str(VENV_DIRECTORY) in process.stdout and version in process.stdout


def _create_venv() -> None:
    """Create .venv. An existing one may contain a user's files, so move it to a backup first."""
    if VENV_DIRECTORY.exists(follow_symlinks=False):
        backup = get_backup_directory(OUTPUT_DIRECTORY)
        move_path(VENV_DIRECTORY, backup / "venv")
        print(f"This Python cannot use the old .venv. It is now in {backup}, for you to delete.")
    venv.create(VENV_DIRECTORY, with_pip=True, symlinks=os.name != "nt")
