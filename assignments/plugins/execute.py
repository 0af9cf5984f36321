"""Execute a submitted notebook during autograding."""

from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from nbgrader.converters.base import NbGraderException
from nbgrader.preprocessors import Execute


class ExecuteSubmission(Execute):
    """Like ``Execute``, but tolerate warnings, and name a cell that times out or kills Python."""

    def preprocess_cell(
        self, cell: NotebookNode, resources: dict, index: int
    ) -> tuple[NotebookNode, dict]:
        student = resources["nbgrader"]["student"]
        first_line = cell.source.partition("\n")[0]
        cell_name = cell.metadata.get("nbgrader", {}).get("grade_id", first_line)
        try:
            cell, resources = super().preprocess_cell(cell, resources, index)
        except CellTimeoutError, DeadKernelError:
            raise NbGraderException(
                f"{student}: Python died, or could not be interrupted, at the cell '{cell_name}'. "
                "In the submitted file, look there and just above for exit(), a huge array, or "
                "an infinite loop that catches every error. Remove it, and mark again."
            ) from None
        for output in cell.get("outputs", []):
            if output.get("ename") == "CellTimeoutError":
                self.log.warning(f"{student}: the cell '{cell_name}' was stopped by the timeout.")
            if output.get("name") == "stderr":
                output.name = "stdout"  # nbgrader gives 0 to a cell that writes to stderr
        return cell, resources
