"""Every script in benchmarks/ still runs, with all its parts. No timing is checked."""

import subprocess
import sys

import pytest
from support import REPOSITORY_ROOT

import mathlib as ml

pytestmark = pytest.mark.slow

SCRIPTS = sorted(
    path.stem
    for path in (REPOSITORY_ROOT / "benchmarks").glob("*.py")
    if b'"__main__"' in path.read_bytes()
)


def run_benchmark(script, *arguments):
    """Run a script at its tiny size, and return each table as a list of rows of cells."""
    command = [sys.executable, "-m", f"benchmarks.{script}", "--tiny", *arguments]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    blocks = [block for block in process.stdout.split("\n\n") if block.startswith("|")]
    return [[line.split("|")[1:-1] for line in block.splitlines()] for block in blocks]


@pytest.mark.parametrize("script", SCRIPTS)
def test_benchmark_tiny_run_prints_rectangular_tables(script):
    tables = run_benchmark(script)
    assert any(rows for header, rule, *rows in tables)
    for header, *rows in tables:
        assert {len(row) for row in rows} == {len(header)}


def test_held_out_file_argument_is_read(tmp_path):
    ml.datasets.load("hald").to_csv(tmp_path / "cement.csv", index=False)
    [(_header, _rule, *rows)] = run_benchmark("held_out", f"{tmp_path / 'cement.csv'}:y")
    assert [row[0].strip() for row in rows] == ["cement", "cement"]
