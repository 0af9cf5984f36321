"""Assertions on pickled results."""

import io
import pickle

import numpy as np


def assert_outputs_equal(actual, expected, tolerance=1e-9):
    """Allow for rounding: a reordered sum differs by a fraction of its largest term."""
    for key, value in expected.items():
        if np.asarray(value).dtype.kind == "U":
            assert actual[key] == value, key
        else:
            size = np.abs(np.asarray(value, dtype=float))
            rounding = tolerance / 1000 * size.max(where=np.isfinite(size), initial=0)
            np.testing.assert_allclose(actual[key], value, tolerance, rounding, err_msg=key)


def list_globals(data):
    """Return the classes and functions that the pickle ``data`` imports."""
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(data)).load()
    return names


def assert_plain_state(value):
    names = list_globals(pickle.dumps(value))
    assert {name for name in names if name.startswith("mathlib")} == {"mathlib._restore"}
    return names
