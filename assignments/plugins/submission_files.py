"""Check the files in a student's submission directory before autograding."""

from pathlib import Path

import nbformat
from traitlets.log import get_logger


def prepare_submission(assignment: str, student: str, notebooks: list[str]) -> None:
    """Rename a submission's only notebook to ``ASSIGNMENT.ipynb``, and log unusable files.

    This is nbgrader's ``pre_convert_hook``. ``notebooks`` lists the submitted paths, and is
    updated in place, because nbgrader converts that list next.
    """
    submitted_path = Path(notebooks[0])
    directory = submitted_path.parent
    expected_path = directory / f"{directory.name}.ipynb"
    if len(notebooks) > 1:
        get_logger().warning(
            f"{directory} holds {len(notebooks)} notebooks, and only {expected_path.name} counts. "
            "Give that name to the one to mark, and mark again with --force."
        )
    elif not expected_path.exists():
        notebooks[0] = str(submitted_path.rename(expected_path))
        get_logger().warning(f"Renamed {submitted_path} to {expected_path.name}.")
    if expected_path.exists():
        _log_if_unreadable(expected_path)


def _log_if_unreadable(path: Path) -> None:
    try:
        nbformat.read(path, as_version=4)
    except ValueError:
        get_logger().error(
            f"{path} is truncated, or is not a notebook. "
            "Ask for the file again, replace this one, and mark again."
        )
