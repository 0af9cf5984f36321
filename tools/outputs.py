"""Install a command's output in _build without overwriting a file that a user has saved there.

A command builds in a temporary directory. Its files are then copied to _build, and a manifest
records their checksums. A file is replaced or removed only if it still has its recorded checksum.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path


@contextmanager
def create_build_directory() -> Iterator[Path]:
    """Yield a temporary directory. It is not removed on failure, because errors cite its logs."""
    directory = Path(tempfile.mkdtemp(prefix="shrink-and-select-"))
    yield directory
    shutil.rmtree(directory)


def list_files(root: Path, *subdirectories: str) -> dict[str, Path]:
    """Return the files under ``subdirectories`` of ``root``, keyed by path relative to ``root``."""
    paths = (path for name in subdirectories for path in (root / name).rglob("*"))
    return {path.relative_to(root).as_posix(): path for path in sorted(paths) if path.is_file()}


def install_outputs(
    files: dict[str, Path], output_directory: Path, command: str, *, preserve_names: bool = False
) -> None:
    """Replace the previous output of ``command`` with ``files``.

    Parameters
    ----------
    files
        Maps each destination, relative to ``output_directory``, to the file to copy there.
    command
        The command of run.py. Each has its own manifest.
    preserve_names
        What to do if a user's file is at a destination. By default it stays, and the new file
        gets a numbered name. If True, it is moved to a backup directory instead, because the new
        files link to each other by name.
    """
    manifest_path = output_directory / f".{command}.sha256.json"
    _remove_unmodified_outputs(manifest_path)
    backup_directory = get_backup_directory(output_directory)
    manifest = {}
    for name, source in files.items():
        target = output_directory / name
        checksum = compute_checksum(source)
        destination = find_available_path(target, {checksum})
        if destination != target and preserve_names:
            move_path(target, backup_directory / name)
            destination = target
        elif destination != target:
            print(f"{target} may hold your work, so it stays. The new copy is {destination.name}.")
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, destination)
        manifest[destination.relative_to(output_directory).as_posix()] = checksum
    if backup_directory.exists():
        print(f"Some files in the way may hold your work. They are now in {backup_directory}.")
    write_manifest(manifest_path, manifest)


def compute_checksum(path: Path) -> str | None:
    """Return a file's SHA-256, or None for a symbolic link, a directory or a missing file."""
    if path.is_symlink() or not path.is_file():
        return None
    return hashlib.sha256(path.read_bytes()).hexdigest()


def find_available_path(path: Path, replaceable_checksums: Collection[str | None] = ()) -> Path:
    """Return the first of ``path``, ``<stem>-2``, ``<stem>-3``, ... that may be written.

    That is a path that does not exist, or a file whose checksum is in ``replaceable_checksums``.
    """
    candidate, number = path, 1
    while candidate.exists(follow_symlinks=False):
        checksum = compute_checksum(candidate)
        if checksum is not None and checksum in replaceable_checksums:
            break
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate


def get_backup_directory(output_directory: Path) -> Path:
    """Return a dated path, not yet created, for a user's files that have to be moved."""
    return find_available_path(output_directory / "kept" / date.today().isoformat())


def move_path(source: Path, destination: Path) -> None:
    """Move a file or directory, creating the parents of ``destination``."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.move(destination)


def write_manifest(path: Path, manifest: dict) -> None:
    """Write ``manifest`` as JSON, atomically, so that an interruption cannot truncate it."""
    temporary_path = path.with_suffix(".part")
    temporary_path.write_text(json.dumps(manifest, indent=0), encoding="utf-8")
    temporary_path.replace(path)


def _remove_unmodified_outputs(manifest_path: Path) -> None:
    """Delete each listed file that has its recorded checksum, so that none becomes stale."""
    if manifest_path.exists():
        for name, checksum in json.loads(manifest_path.read_bytes()).items():
            path = manifest_path.parent / name
            if compute_checksum(path) == checksum:
                path.unlink()
