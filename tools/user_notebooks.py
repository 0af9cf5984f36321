"""Update the user's copies of the chapters without overwriting their changes.

An unmodified copy is replaced when its chapter changes. A modified copy stays, and the new version
is written beside it under a numbered name. No file is deleted.
"""

import hashlib
import json
import shutil
from pathlib import Path

from tools.outputs import compute_checksum, find_available_path, write_manifest

SOURCE_PATTERNS = ["_config.yml", "_toc.yml", "_ext/*.py", "chapters/[!.]*", "mathlib/**/*.py"]
# Released versions of run.py wrote these names to users' disks, so they must not change.
MANIFEST_NAME = ".edition.json"
SOURCE_CHECKSUM_KEY = "edition"
NOTEBOOK_CHECKSUMS_KEY = "given"


def compute_source_checksum(project_root: Path) -> str:
    """Return one checksum of all the files from which the notebooks are generated."""
    paths = sorted(path for pattern in SOURCE_PATTERNS for path in project_root.glob(pattern))
    return hashlib.sha256(repr([compute_checksum(path) for path in paths]).encode()).hexdigest()


class UserNotebooks:
    """The user's directory of notebooks, and the manifest of its last update.

    Attributes
    ----------
    source_checksum
        The value of `compute_source_checksum` at the last update, or None before the first.
    notebook_checksums
        Maps each notebook's file name to its checksum as it was generated at the last update.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.manifest_path = directory / MANIFEST_NAME
        exists = self.manifest_path.exists()
        manifest = json.loads(self.manifest_path.read_bytes()) if exists else {}
        self.source_checksum: str | None = manifest.get(SOURCE_CHECKSUM_KEY)
        self.notebook_checksums: dict[str, str | None] = manifest.get(NOTEBOOK_CHECKSUMS_KEY, {})

    def is_up_to_date(self, source_checksum: str) -> bool:
        """Return whether the sources are unchanged, and no notebook was renamed or deleted."""
        return source_checksum == self.source_checksum and all(
            (self.directory / name).exists(follow_symlinks=False)
            for name in self.notebook_checksums
        )

    def update(self, notebooks: list[Path], source_checksum: str) -> None:
        """Copy the newly generated ``notebooks`` into the directory, and write the manifest."""
        self.directory.mkdir(exist_ok=True)
        self.notebook_checksums = {path.name: self._copy_notebook(path) for path in notebooks}
        self.source_checksum = source_checksum
        manifest = {
            SOURCE_CHECKSUM_KEY: source_checksum,
            NOTEBOOK_CHECKSUMS_KEY: self.notebook_checksums,
        }
        write_manifest(self.manifest_path, manifest)

    def _copy_notebook(self, source: Path) -> str | None:
        """Copy ``source`` if it has changed or the user has no copy, and return its checksum."""
        target = self.directory / source.name
        old_checksum = self.notebook_checksums.get(source.name)
        new_checksum = compute_checksum(source)
        if new_checksum != old_checksum or not target.exists(follow_symlinks=False):
            copy = find_available_path(target, {old_checksum, new_checksum})
            shutil.copyfile(source, copy)
            if copy != target:
                print(f"Your {target.name} stays as it is. The book's version is {copy.name}.")
        return new_checksum
