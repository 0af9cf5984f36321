"""Fixtures for tests that write files."""

import pytest


@pytest.fixture
def write_file(tmp_path):
    def write_bytes(data):
        path = tmp_path / "my fit.pickle"
        path.write_bytes(data)
        return path

    return write_bytes
