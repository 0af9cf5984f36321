"""Inline checks.py, so that each released notebook is self-contained."""

from pathlib import Path

from nbformat import NotebookNode
from nbgrader.preprocessors import NbGraderPreprocessor

CHECKS_PATH = Path(__file__).resolve().parents[1] / "checks.py"


class IncludeChecks(NbGraderPreprocessor):
    """Replace the cell that imports checks.py with the source of that module."""

    def preprocess_cell(
        self, cell: NotebookNode, resources: dict, index: int
    ) -> tuple[NotebookNode, dict]:
        if cell.metadata.get("nbgrader", {}).get("grade_id") == "checks":
            cell.source = CHECKS_PATH.read_text(encoding="utf-8").strip()
        return cell, resources
