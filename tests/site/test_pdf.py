"""The PDF, against the site. LaTeX is a large install, so these run only once the PDF is built."""

import re
import shutil
import subprocess

import pytest
import yaml
from bs4 import BeautifulSoup

RIGHT_MARGIN_PT = 523.3  # the width of A4, less an inch


@pytest.fixture(scope="module")
def words(site_directory):
    """The PDF's words, as (text, page number, right edge in points)."""
    pdf = site_directory.parent / "shrink-and-select.pdf"
    if not pdf.exists() or not shutil.which("pdftotext"):
        pytest.skip("Run `python run.py pdf`, and install Poppler's pdftotext.")
    boxes = subprocess.check_output(["pdftotext", "-bbox", pdf, "-"], encoding="utf-8")
    return [
        (text, number, float(right))
        for number, page in enumerate(boxes.split("<page "))
        for right, text in re.findall(r'xMax="(.+?)" yMax=".+?">(.*?)<', page)
    ]


def test_pdf_equation_numbers_match_the_site_in_order(words, site_directory):
    parts = yaml.safe_load((site_directory.parents[1] / "_toc.yml").read_bytes())["parts"]
    pages = [
        site_directory / f"{chapter['file']}.html" for part in parts for chapter in part["chapters"]
    ]
    soups = (BeautifulSoup(page.read_bytes(), "html.parser") for page in pages)
    numbers = [number.text for soup in soups for number in soup.select(".eqno")]
    assert len(numbers) > 250
    # A boxed equation ends short of the margin. A reference may also end a line.
    right_aligned_words = iter(text for text, _, right in words if right > RIGHT_MARGIN_PT - 15)
    assert [number for number in numbers if number not in right_aligned_words] == []


def test_pdf_text_stays_within_right_margin(words):
    assert [word for word in words if word[2] > RIGHT_MARGIN_PT + 5] == []


def test_pdf_has_no_unresolved_reference(words):
    assert [word for word in words if "??" in word[0]] == []
