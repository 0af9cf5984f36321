"""The geometry of every displayed equation, in three browser engines."""

from pathlib import Path

import pytest
from browsers import open_chromium, open_firefox, open_webkit

MEASURE_DISPLAYS = (Path(__file__).parent / "display_layout.js").read_text(encoding="utf-8")
# Two phones, both sides of the width at which a derivation becomes a grid, a tablet and a laptop.
WIDTHS = [360, 390, 540, 600, 768, 1280]
ENGINES = {"chromium": open_chromium, "firefox": open_firefox, "webkit": open_webkit}


@pytest.fixture(params=ENGINES)
def evaluate(request, site_url):
    # The directory listing is a minimal HTML page with the same origin as the book.
    with ENGINES[request.param](site_url + "_static/") as evaluate:
        yield evaluate


def test_displays_at_each_width_are_in_reading_order_and_fit(evaluate, site_directory):
    expected, measured = {}, {}
    for path in sorted(site_directory.glob("chapters/*.html")):
        if display_count := path.read_text(encoding="utf-8").count('<div class="formula">'):
            expected[path.name] = {"displayCount": display_count, "errors": []}
            request = {"url": f"/chapters/{path.name}", "widths": WIDTHS}
            measured[path.name] = evaluate(MEASURE_DISPLAYS, request)
    assert sum(page["displayCount"] for page in expected.values()) > 250
    assert measured == expected
