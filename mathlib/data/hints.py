"""Code hints for error messages, specific to the library of the user's table."""

from contextvars import ContextVar, Token
from typing import Any

_LIBRARY = ContextVar("table_library", default="")

# The code for each remedy, by library. {!r} is replaced by the offending value.
HINTS = {
    "separator": {"pandas": 'read_csv sep=";"', "polars": 'read_csv separator=";"'},
    "title": {"pandas": "read_csv skiprows=1", "polars": "read_csv skip_rows=1"},
    "units": {"pandas": "read_csv skiprows=[1]", "polars": "read_csv skip_rows_after_header=1"},
    "row numbers": {"pandas": "read_csv index_col=0"},
    "header": {
        "pandas": "read_csv header=None and names=",
        "polars": "read_csv has_header=False and new_columns=",
    },
    "missing": {"pandas": "read_csv na_values=[{!r}]", "polars": "read_csv null_values=[{!r}]"},
    "NA code": {"pandas": 'read_csv keep_default_na=False, na_values=""'},
    "decimal": {"pandas": 'read_csv decimal=","', "polars": "read_csv decimal_comma=True"},
    "thousands": {
        "pandas": "read_csv thousands={!r}",
        "polars": '.str.replace_all({!r}, "", literal=True)',
    },
    "numeric": {"pandas": "pandas.to_numeric", "polars": ".cast(pl.Float64)"},
    "category": {"pandas": '.astype("category")', "polars": ".cast(pl.Categorical)"},
    "normalize": dict.fromkeys(("pandas", "polars"), '.str.normalize("NFKC")'),
    "spacing": {
        "pandas": '.str.normalize("NFKC").str.split().str.join(" ")',
        "polars": r'.str.normalize("NFKC").str.replace_all(r"\s+", " ").str.strip_chars()',
    },
    "case": {
        "pandas": '.str.lower().str.strip(". ")',
        "polars": '.str.to_lowercase().str.strip_chars(". ")',
    },
    "last row": {"pandas": ".iloc[:-1]", "polars": ".head(-1)"},
}


def use_table_library(table: Any) -> Token[str]:
    """Return a context manager within which ``format_hint`` uses the library of ``table``."""
    return _LIBRARY.set(type(table).__module__.partition(".")[0])


def format_hint(remedy: str, value: Any = None) -> str:
    """Return the code for ``remedy`` in parentheses, or "" if the table's library has none."""
    code = HINTS[remedy].get(_LIBRARY.get())
    return f" ({code.format(value)})" if code else ""
