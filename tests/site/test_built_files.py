"""The built files: their links, their buttons, and their figures against the stored ones."""

import base64
import io
import json
import re
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import yaml
from bs4 import BeautifulSoup
from PIL import Image
from support import REPOSITORY_ROOT

NOTEBOOKS = sorted((REPOSITORY_ROOT / "chapters").glob("*.ipynb"))


@pytest.fixture(scope="module")
def pages(site_directory):
    paths = [*site_directory.glob("*.html"), *site_directory.glob("chapters/*.html")]
    paths += site_directory.glob("_modules/**/*.html")
    return {path: BeautifulSoup(path.read_bytes(), "html.parser") for path in paths}


def test_internal_links_resolve(pages):
    anchors = {path: {"", *(e["id"] for e in page.select("[id]"))} for path, page in pages.items()}
    broken = set()
    for path, page in pages.items():
        for link in (urlsplit(a["href"]) for a in page.select("a[href]")):
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            exists = target.exists() and unquote(link.fragment) in anchors.get(target, {""})
            if not link.scheme and not exists:
                broken.add((path.name, link.geturl()))
    assert broken == set()


def test_header_buttons_link_only_to_configured_repository(pages, site_directory):
    url = yaml.safe_load((REPOSITORY_ROOT / "_config.yml").read_bytes())["repository"]["url"]
    buttons = pages[site_directory / "chapters/03-ridge.html"].select(
        ".article-header-buttons a[href^=http]"
    )
    assert bool(buttons) == bool(url)
    assert all(urlsplit(url).path.rstrip("/") in button["href"] for button in buttons)


def test_api_functions_have_source_links(pages, site_directory):
    functions = pages[site_directory / "chapters/api.html"].select(
        "dl:is(.function, .method, .class) > dt"
    )
    assert functions
    assert [entry["id"] for entry in functions if not entry.select(".viewcode-link")] == []


def iter_images(notebook):
    """Yield each figure, and each frame of each slider."""
    for cell in json.loads(notebook.read_bytes())["cells"]:
        for data in (output.get("data", {}) for output in cell.get("outputs", [])):
            frames = re.findall(r"base64,([\w+/=]+)", "".join(data.get("text/html", "")))
            for png in filter(None, ["".join(data.get("image/png", "")), *frames]):
                yield np.asarray(Image.open(io.BytesIO(base64.b64decode(png))).convert("L"), int)


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_stored_figures_match_rebuilt_figures(notebook, site_directory):
    rebuilt_images = iter_images(site_directory.parent / "jupyter_execute/chapters" / notebook.name)
    for number, (stored, rebuilt) in enumerate(
        zip(iter_images(notebook), rebuilt_images, strict=True), 1
    ):
        # Rounding may shade an edge differently. One changed letter alters more pixels than this.
        is_unchanged = stored.shape == rebuilt.shape and (np.abs(stored - rebuilt) > 64).sum() < 10
        assert is_unchanged, f"Image {number} is stale: run {notebook.name} again, and save it."
