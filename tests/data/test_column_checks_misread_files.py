"""A file that ``pandas.read_csv`` misreads raises an error that names the column and a cause."""

import re
from io import StringIO

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

HEADER = "site,dose,count,crop\n"
ROWS = """\
north,1.5,1200,10.2
south,2.25,1350,12.9
east,3.1,980,13.1
north,4.75,2100,17.8
south,5.5,1875,18.4
east,6.2,1420,21.0
north,7.9,3050,23.3
"""
CLEAN = HEADER + ROWS
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read_csv(text, **options):
    return pd.read_csv(StringIO(text), **options)


def read_with_new_column(template):
    """Read CLEAN with a first column "new", of ``template`` formatted with each row number."""
    return read_csv("".join(f"{template.format(i) if i else 'new'},{line}\n" for i, line in LINES))


LINES = list(enumerate(CLEAN.splitlines()))
AS_TEXT = "holds numbers that were read as text, such as"
MISREAD_TABLES = {
    "semicolons": (read_csv(CLEAN.replace(",", ";")), "one column, 'site;dose.*sep="),
    "tabs": (read_csv(CLEAN.replace(",", "\t")), "one column.*sep="),
    "semicolons and decimal commas": (read_csv(EUROPEAN), "one column.*sep="),
    "decimal commas": (read_csv(EUROPEAN, sep=";"), f"'crop'.? {AS_TEXT} '10,2'.*decimal="),
    "bare title": (read_csv("Field trial\n" + CLEAN), "one column, 'Field trial'.*skiprows="),
    "padded title": (read_csv("Field trial,,,\n" + CLEAN), "'Unnamed: 1'.*title row"),
    "row of units": (read_csv(HEADER + "-,mg,n,kg\n" + ROWS), r"row of units.*skiprows=\[1\]"),
    "repeated header": (read_csv(CLEAN + CLEAN), f"'crop'.? {AS_TEXT} 'crop'"),
    "saved row numbers": (read_csv(read_csv(CLEAN).to_csv()), "'Unnamed: 0'.*index_col=0"),
    "trailing separator": (read_csv(CLEAN.replace("\n", ",\n")), "'Unnamed: 4'.*empty column"),
    "header alone": (read_csv(HEADER), "no rows"),
    "thousands": (read_csv(CLEAN.replace("1200", '"1,200"')), "'1,200'.*thousands separators"),
    "millions": (read_csv(CLEAN.replace("1200", '"1,200,000.5"')), "separators.*thousands=','"),
    "thousands by spaces": (read_csv(CLEAN.replace("1200", "1 200")), "separators.*thousands=' '"),
    "rows that end in a comma": (read_csv(HEADER + ROWS.replace("\n", ",\n")), "index_col=False"),
    "spreadsheet error": (
        read_csv(CLEAN.replace("3.1,", "#DIV/0!,")),
        f"'dose' {AS_TEXT} '#DIV/0!'",
    ),
    "full-width digits": (
        read_csv(CLEAN.replace("1.5", "１．５")),
        f"'dose' {AS_TEXT} '１．５'.*NFKC",
    ),
    "infinity": (read_csv(CLEAN.replace("1.5", "inf")), "'dose' holds inf"),
    "per cent": (read_with_new_column("{}%"), f"'new' {AS_TEXT} '1%'"),
    "currency": (read_with_new_column("${}.50"), rf"'new' {AS_TEXT} '\$1.50'"),
    "units in cells": (read_with_new_column("{}.5 kg"), f"'new' {AS_TEXT} '1.5 kg'.*units"),
    "ID": (read_with_new_column("P0{}"), "'new' has a different value in most rows.*ID"),
    **{
        f"level {level!r}": (
            read_csv(CLEAN.replace("north", level, 1)),
            "'site' holds both.*two ways",
        )
        for level in (" north ", "ｎｏｒｔｈ")
    },
    **{
        f"date {date}": (read_with_new_column(date), "'new' holds dates")
        for date in ("2024-01-0{}", "{}/1/24", "0{}.01.2024", "{} March 2024", "Jan-2{}", "9:0{}")
    },
}


@pytest.mark.parametrize(("table", "message"), MISREAD_TABLES.values(), ids=MISREAD_TABLES)
def test_fit_with_misread_table_names_cause(fit_function, table, message):
    with pytest.raises(ValueError, match=message):
        fit_function("crop ~ .", table)
    with pytest.raises(ValueError, match=message):
        fit_function(table.iloc[:, :-1], table.iloc[:, -1])


@pytest.mark.parametrize(
    "table",
    [
        read_csv(CLEAN.replace("\n", "\r\n\r\n")),
        read_csv(re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN)),
        read_csv(CLEAN.replace("1200", "1.2e3")),
        read_csv(EUROPEAN, sep=";", decimal=","),
        read_csv(read_csv(CLEAN).to_csv()),
        read_with_new_column("P0{}"),
    ],
)
def test_fit_ignores_harmless_formats_and_unused_columns(fit_function, table):
    formula = "crop ~ site + dose + count"
    assert_array_equal(
        fit_function(formula, table).coef, fit_function(formula, read_csv(CLEAN)).coef
    )


def test_formula_with_misspelt_name_suggests_match(fit_function):
    with pytest.raises(ValueError, match="Did you mean ' crop'"):
        fit_function("crop ~ .", read_csv(CLEAN.replace(",", ", ")))
    with pytest.raises(ValueError, match="Did you mean 'dose'"):
        fit_function("crop ~ dos", read_csv(read_csv(CLEAN).to_csv()))


@pytest.mark.parametrize("incomplete_row", ["", "north,1,,\n"])
def test_fit_with_labelled_totals_row_raises(fit_function, incomplete_row):
    with pytest.raises(ValueError, match="last row is the sum"):
        fit_function(
            "crop ~ dose",
            read_csv(CLEAN + incomplete_row + f"Total,{31.2 + bool(incomplete_row)},11975,116.7\n"),
        )


def test_fit_with_missing_header_raises(fit_function):
    table = read_csv(CLEAN.partition("\n")[2])
    with pytest.raises(ValueError, match="has no header"):
        fit_function(table.iloc[:, :-1], table.iloc[:, -1])


def test_predict_with_numbers_as_text_raises(fit_function):
    with pytest.raises(ValueError, match=f"'dose' {AS_TEXT} '1,5'"):
        fit_function("crop ~ dose", read_csv(CLEAN)).predict(read_csv(EUROPEAN, sep=";"))


def test_fit_with_categorical_dtype_skips_checks(fit_function):
    table = read_with_new_column("{} mg").astype({"new": "category"})
    assert len(fit_function("crop ~ new", table).coef) == 7
