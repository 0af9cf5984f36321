"""The course's settings. Every nbgrader command that is run in this directory reads them."""

from nbgrader.converters import GenerateAssignment

c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "shrink-and-select"

c.GenerateAssignment.preprocessors = [
    "plugins.include_checks.IncludeChecks",
    *GenerateAssignment.preprocessors.default(),
]

c.Autograde.pre_convert_hook = "plugins.submission_files.prepare_submission"
c.Autograde.sanitize_preprocessors = [
    "plugins.restore_cells.RestoreCells",
    "nbgrader.preprocessors.ClearOutput",
    "nbgrader.preprocessors.OverwriteKernelspec",
    "plugins.restore_cells.RestoreHiddenTests",
    "nbgrader.preprocessors.CheckCellMetadata",
]
c.Autograde.autograde_preprocessors = [
    "plugins.execute.ExecuteSubmission",
    "nbconvert.preprocessors.ClearMetadataPreprocessor",
    "nbgrader.preprocessors.LimitOutput",
    "nbgrader.preprocessors.SaveAutoGrades",
    "nbgrader.preprocessors.AssignLatePenalties",
    "nbgrader.preprocessors.CheckCellMetadata",
]

c.Execute.timeout = 30  # seconds for each cell, as the assignments tell the students
