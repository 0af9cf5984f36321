"""Column names and column dtypes, as both formulas and tables need them."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from mathlib._validation import create_unknown_name_error

# The results of pandas' infer_dtype for real numbers and booleans.
NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


class NameIndex:
    """Look up names exactly, or else by ``normalize_name``."""

    def __init__(self, names: Iterable[Any]) -> None:
        self.names = list(names)
        self._exact = {name: index for index, name in enumerate(self.names)}
        self._normalized = {normalize_name(name): index for name, index in self._exact.items()}

    def find_index(self, name: Any) -> int | None:
        """Return the index of ``name``, or None if it is absent."""
        return self._exact.get(name, self._normalized.get(normalize_name(name)))

    def resolve_name(self, source: str, name: Any) -> Any:
        """Return the stored spelling of ``name``, or raise an error that names its ``source``."""
        index = self.find_index(name)
        if index is None:
            raise create_unknown_name_error(source, name, self.names)
        return self.names[index]


def normalize_name(name: Any) -> str:
    """Return ``name`` as NFC text. macOS often writes NFD, and a formula calls column 7 "7"."""
    return unicodedata.normalize("NFC", str(name))


def is_numeric(column: pd.Series) -> bool:
    """Return whether every non-missing value is a real number or a boolean."""
    return pd.api.types.infer_dtype(column, skipna=True) in NUMBERS


def decode_categorical(column: pd.Series) -> pd.Series:
    """Return a categorical column with the dtype of its levels, and any other unchanged."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return pd.Series(np.asarray(column), column.index, name=column.name)
