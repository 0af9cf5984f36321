"""The tools that the tests use. Run this cell; you need not read it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd


@contextmanager
def own_work() -> Iterator[None]:
    """Raise ``AssertionError`` if the block calls mathlib, scikit-learn or statsmodels."""
    called_libraries = []

    def record_call(code: CodeType, offset: int) -> object:
        # The callee's own globals name its package, whatever alias it was imported under.
        library = str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0]
        if library in {"mathlib", "sklearn", "statsmodels"}:
            called_libraries.append(library)
        return sys.monitoring.DISABLE  # later calls of this function would add nothing

    tool_id = 4  # debuggers and profilers use 0 to 2
    call_event = sys.monitoring.events.PY_START
    sys.monitoring.use_tool_id(tool_id, "own_work")
    try:
        sys.monitoring.register_callback(tool_id, call_event, record_call)
        sys.monitoring.set_events(tool_id, call_event)
        sys.monitoring.restart_events()
        yield
    finally:
        sys.monitoring.free_tool_id(tool_id)
        assert not called_libraries, (
            f"Your answer calls {called_libraries[0]}, so it earns no marks: this question asks "
            "you to write it with NumPy and SciPy. To compare with a library, use a cell of your "
            "own."
        )


def try_answer(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return ``function``'s result on copies of ``arguments``, which it must not modify."""
    array_types = (np.ndarray, pd.Series, pd.DataFrame)
    copies = [value.copy() if isinstance(value, array_types) else value for value in arguments]
    try:
        result = function(*copies)
    except (ValueError, IndexError, KeyError) as error:
        error.add_note("Does your function work for data of any size, and use only its arguments?")
        raise
    assert result is not None, "Your function returns nothing. Does it end with `return`?"
    message = "Your function changes an argument, as `-=` and `inplace=True` do. Work on a copy."
    for original, copy in zip(arguments, copies, strict=True):
        if isinstance(original, np.ndarray):
            assert np.array_equal(original, copy), message
        elif isinstance(original, array_types):
            assert original.equals(copy), message
    return result


def check_answer(
    label: str, actual: Any, expected: Any, mistakes: dict[str, Any], hint: str
) -> None:
    """Raise ``AssertionError``, with a diagnosis, unless ``actual`` matches ``expected``.

    ``label`` starts the message. ``mistakes`` maps a diagnosis to the result that a common
    mistake gives. ``hint`` ends the message if ``actual`` matches none of those results.
    """
    if not _is_text(expected):
        try:
            np.asarray(actual, dtype=float)
        except TypeError, ValueError:
            raise AssertionError(f"{label}: expected only numbers, not {actual!r}.") from None
    if _is_close(actual, expected):
        return
    for diagnosis, mistaken_result in mistakes.items():
        assert not _is_close(actual, mistaken_result), f"{label}: {diagnosis}"
    actual, expected = np.asarray(actual), np.asarray(expected)
    if _is_text(actual) or _is_text(expected):
        raise AssertionError(f"{label}: expected {expected}, not {actual}. {hint}")
    shape = f"shape {expected.shape}" if expected.ndim else "one number"
    assert actual.shape == expected.shape, f"{label}: expected {shape}, not shape {actual.shape}."
    difference = _describe_difference(actual.astype(float), expected)
    raise AssertionError(f"{label}: expected {expected}, not {actual}. {difference}{hint}")


def _is_text(values: Any) -> bool:
    return np.asarray(values).dtype.kind == "U"


def _is_close(actual: Any, expected: Any) -> bool:
    """Return whether the shapes are equal, and strings are equal or numbers agree to 4 digits."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return False
    if _is_text(actual) or _is_text(expected):
        return actual.tolist() == expected.tolist()
    return np.allclose(actual.astype(float), expected, rtol=1e-4, atol=1e-9)


def _describe_difference(actual: np.ndarray, expected: np.ndarray) -> str:
    """Return a sentence on a non-finite value, or a sign, order, factor or offset; else ""."""
    if not np.isfinite(actual).all():
        return "There is a nan or an infinity. "
    if _is_close(-actual, expected):
        return "The sign is reversed. "
    if expected.size == 1:
        return ""
    if _is_close(np.sort(actual, axis=None), np.sort(expected, axis=None)):
        return "The numbers are right, but in the wrong order. "
    factor = np.vdot(actual, expected) / np.vdot(expected, expected)
    if factor and _is_close(actual, factor * expected):
        return f"Each number is {factor:.4g} times what it should be. "
    offset = np.mean(actual - expected)
    if _is_close(actual, expected + offset):
        return f"Each number is out by {offset:.4g}. "
    return ""
