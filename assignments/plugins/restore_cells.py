"""Restore the released notebook's cells in a submission, and keep all that the student wrote.

A cell's *name* is its nbgrader ``grade_id`` in the released notebook, or else its id there.
A cell that the student added has the name ``None``.
"""

from collections import Counter, defaultdict
from difflib import SequenceMatcher
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbgrader.converters.base import NbGraderException
from nbgrader.coursedir import CourseDirectory
from nbgrader.preprocessors import NbGraderPreprocessor, OverwriteCells
from nbgrader.utils import is_grade, is_locked, is_solution

type Cells = list[NotebookNode]
type NamedCells = list[tuple[str | None, NotebookNode]]

CELL_CONSTRUCTORS = {
    "code": nbformat.v4.new_code_cell,
    "markdown": nbformat.v4.new_markdown_cell,
    "raw": nbformat.v4.new_raw_cell,
}
# This replaces a missing answer. The released stub would redefine a function that the student
# wrote in another cell, and nbgrader would score it 0 without showing it to the marker.
MISSING_ANSWER_NOTE = "This cell was deleted or left blank. Any answer is in a cell beside it."


class RestoreCells(NbGraderPreprocessor):
    """Make each released cell appear exactly once, with its released type and position."""

    def preprocess(self, notebook: NotebookNode, resources: dict) -> tuple[NotebookNode, dict]:
        self.student = resources["nbgrader"]["student"]
        result = self._read_released_notebook(resources["nbgrader"])
        self.released_cells = {_get_grade_id(cell) or cell.id: cell for cell in result.cells}

        named_cells = self._identify_cells(notebook.cells)
        self._check_same_assignment(named_cells)
        named_cells = self._drop_blank_duplicates(named_cells)
        submitted_cells, added_after = self._separate_added_cells(named_cells)

        result.cells = added_after[None]
        for name in self.released_cells:
            restored = self._restore_cell(name, submitted_cells.get(name), added_after[name])
            result.cells += [restored, *added_after[name]]
        return result, resources

    def _read_released_notebook(self, ids: dict[str, str]) -> NotebookNode:
        course = CourseDirectory(config=self.config)
        directory = course.format_path(course.release_directory, ".", ids["assignment"])
        return nbformat.read(Path(directory, f"{ids['notebook']}.ipynb"), as_version=4)

    def _identify_cells(self, cells: Cells) -> NamedCells:
        """Pair each submitted cell with the name of the released cell that it derives from.

        Some editors drop metadata and some drop ids, so the last resort is a unique source text.
        """
        source_counts = Counter(cell.source for cell in self.released_cells.values())
        name_by_source = {
            cell.source: name
            for name, cell in self.released_cells.items()
            if source_counts[cell.source] == 1
        }
        named_cells = []
        for cell in cells:
            name = _get_grade_id(cell) or cell.get("id")
            if name not in self.released_cells:
                name = name_by_source.get(cell.source)
            named_cells.append((name, cell))
        return named_cells

    def _check_same_assignment(self, named_cells: NamedCells) -> None:
        """Raise unless this assignment's graded cells outnumber the unknown ``grade_id`` values."""
        graded = {name for name, _ in named_cells if name and is_grade(self.released_cells[name])}
        unknown = {_get_grade_id(cell) for _, cell in named_cells} - {None, *self.released_cells}
        if len(graded) <= len(unknown):
            raise NbGraderException(
                f"{self.student}: this notebook is not a copy of the assignment. "
                "Ask for the right file, replace this one, and mark again."
            )

    def _drop_blank_duplicates(self, named_cells: NamedCells) -> NamedCells:
        """Drop each unedited copy of an answered cell, whose stub would override the answer."""

        def is_unedited(name: str | None, cell: NotebookNode) -> bool:
            return name is not None and cell.source == self.released_cells[name].source

        edited_names = {name for name, cell in named_cells if not is_unedited(name, cell)}
        remaining = []
        for name, cell in named_cells:
            is_duplicate = is_unedited(name, cell) and name in edited_names
            if is_duplicate and is_solution(self.released_cells[name]):
                self._log_change(name, "was copied, and the blank copy is dropped")
            else:
                remaining.append((name, cell))
        return remaining

    def _separate_added_cells(
        self, named_cells: NamedCells
    ) -> tuple[dict[str, NotebookNode], dict[str | None, Cells]]:
        """Separate the submitted versions of released cells from the student's additional cells.

        Returns
        -------
        submitted_cells
            By name, the submitted version of each released cell that was not deleted.
        added_after
            The additional cells, by the name of the last unmoved released cell before them.
            The key ``None`` holds those at the top of the notebook.
        """
        names = [name for name, _ in named_cells]
        matcher = SequenceMatcher(None, list(self.released_cells), names, autojunk=False)
        blocks = matcher.get_matching_blocks()
        unmoved_indices = {block.b + offset for block in blocks for offset in range(block.size)}
        submitted_cells = dict(named_cells[index] for index in unmoved_indices)
        added_after = defaultdict(list)
        previous_name = None
        for index, (name, cell) in enumerate(named_cells):
            if index in unmoved_indices:
                previous_name = name
            elif name and name not in submitted_cells:
                self._log_change(name, "was moved, and is put back")
                submitted_cells[name] = cell
            else:
                if name:
                    self._log_change(name, "was copied, and the copy is kept as an ordinary cell")
                added_after[previous_name].append(_copy_without_metadata(cell))
        return submitted_cells, added_after

    def _restore_cell(
        self, name: str, submitted: NotebookNode | None, following_cells: Cells
    ) -> NotebookNode:
        """Return the released cell ``name``, with the student's content unless it is locked.

        ``submitted`` is ``None`` if the student deleted the cell. ``following_cells`` are those
        that the student added directly after it, which may hold the answer.
        """
        cell = self.released_cells[name]
        if submitted is None:
            self._log_change(name, "was deleted, and is put back")
            if is_solution(cell):
                cell.source = _format_missing_answer_note(cell)
            return cell
        if submitted.cell_type != cell.cell_type:
            change = f"had become {submitted.cell_type}, and is {cell.cell_type} again"
            self._log_change(name, change)
        if is_locked(cell):
            if submitted.source != cell.source:
                self._log_change(name, "differs from the one in `release`, which replaces it")
            return cell
        is_unanswered = is_solution(cell) and submitted.source == cell.source
        if is_unanswered and any(added.source.strip() for added in following_cells):
            cell.source = _format_missing_answer_note(cell)
        else:
            cell.source = submitted.source
        if "attachments" in submitted and cell.cell_type == "markdown":
            cell.attachments = submitted.attachments
        return cell

    def _log_change(self, name: str, change: str) -> None:
        self.log.warning(f"{self.student}: the cell '{name}' {change}.")


class RestoreHiddenTests(OverwriteCells):
    """Like ``OverwriteCells``, but log at debug level: it would warn about every hidden test."""

    def report_change(self, name: str, attr: str, old: object, new: object) -> None:
        self.log.debug(f"Restored the {attr} of '{name}'.")


def _get_grade_id(cell: NotebookNode) -> str | None:
    return cell.metadata.get("nbgrader", {}).get("grade_id")


def _format_missing_answer_note(cell: NotebookNode) -> str:
    return f"# {MISSING_ANSWER_NOTE}" if cell.cell_type == "code" else f"*{MISSING_ANSWER_NOTE}*"


def _copy_without_metadata(cell: NotebookNode) -> NotebookNode:
    """Return a cell with the same source and attachments, and a new id."""
    copy = CELL_CONSTRUCTORS[cell.cell_type](cell.source)
    if "attachments" in cell:
        copy.attachments = cell.attachments
    return copy
