"""``ml.load`` names the cause when a file cannot be loaded."""

import pickle
import re

import pytest
from support import REPOSITORY_ROOT

import mathlib as ml
from mathlib import state

STORED = REPOSITORY_ROOT / "tests/stored"


class RestoreCall:
    def __init__(self, *arguments):
        self.arguments = arguments

    def __reduce__(self):
        return state.restore, self.arguments


VALID_BYTES = (STORED / "format-1/ridge-given.pickle").read_bytes()
INVALID_FILES = {
    "newer": (pickle.dumps(RestoreCall(state.FORMAT + 1, "g-prior", {})), "newer mathlib"),
    "kind": (pickle.dumps(RestoreCall(state.FORMAT, "lasso", {})), "'lasso'.*does not know"),
    "field": (pickle.dumps(RestoreCall(state.FORMAT, "g-prior", {"h": 1})), "key 'h'"),
    "empty": (b"", "empty"),
    "half": (VALID_BYTES[: len(VALID_BYTES) // 2], "cut short"),
    "all but one": (VALID_BYTES[:-1], "cut short"),
    "table": (b"y,x\n1,2\n", "not a pickle"),
    "table that reads as an import": (b"cost,x\n1,2\n", "not a pickle"),
    "picture": (b"\x89PNG\r\n", "not a pickle"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_load_of_invalid_file_names_path_and_cause(case, write_file):
    data, cause = INVALID_FILES[case]
    path = write_file(data)
    with pytest.raises(ValueError, match=f"{re.escape(str(path))}.*{cause}"):
        ml.load(path)


def test_load_of_missing_file_or_package_raises_specific_error(tmp_path, write_file):
    with pytest.raises(FileNotFoundError):
        ml.load(tmp_path / "none.pickle")
    with pytest.raises(ImportError, match=r"my fit.*absent_package"):
        ml.load(write_file(b"cabsent_package\nThing\n."))
