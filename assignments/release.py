"""Write the students' copies of the assignments, with no answers, rubrics or hidden tests."""

import argparse
from pathlib import Path

from nbgrader.converters import GenerateAssignment
from nbgrader.coursedir import CourseDirectory
from traitlets.config.loader import PyFileConfigLoader

COURSE_ROOT = Path(__file__).resolve().parent


def release_assignments(output_directory: Path) -> None:
    """Write one subdirectory for each assignment, and skip those that already exist."""
    config = PyFileConfigLoader("nbgrader_config.py", str(COURSE_ROOT)).load_config()
    # A gradebook would store the hidden tests beside the files that students receive.
    config.GenerateAssignment.no_database = True
    config.SaveCells.enabled = False
    course = CourseDirectory(
        root=str(COURSE_ROOT), assignment_id="*", release_directory=str(output_directory)
    )
    GenerateAssignment(coursedir=course, config=config).start()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    release_assignments(parser.parse_args().output_directory.resolve())
