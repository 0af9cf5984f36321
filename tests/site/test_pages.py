"""Every page of the built site, in Chromium."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import REPOSITORY_ROOT

CHAPTER_DIRECTORY = REPOSITORY_ROOT / "chapters"
SOURCES = {
    path.stem: path
    for path in sorted(CHAPTER_DIRECTORY.iterdir())
    if path.suffix in (".md", ".ipynb")
}
# Maths that the parser did not recognise leaves dollar signs or backslashes in a text node.
FIND_RAW_TEX = r"""[...e.childNodes].some(n => n.nodeType == 3 && /\$\$|\\[a-z]{3}/.test(n.data))
    && e.innerText"""
FIND_OVERFLOWS = (Path(__file__).parent / "overflow.js").read_text(encoding="utf-8")
# Detects punctuation that has wrapped to the line after its formula.
FIND_WRAPPED_PUNCTUATION = r"""{
    if (!e.nextSibling?.data?.match(/^[,.;:)]/)) return false;
    const range = new Range();
    range.setStart(e.nextSibling, 0);
    range.setEnd(e.nextSibling, 1);
    const end = [...e.querySelectorAll('mjx-math')].at(-1).getBoundingClientRect();
    return range.getBoundingClientRect().right < end.right && e.nextSibling.data;
}"""
REPLACE_ARTICLE = """html => {
    const other = new DOMParser().parseFromString(html, "text/html");
    document.querySelector("article").replaceWith(other.querySelector("article"));
}"""
PHONE_WIDTH, LAPTOP_WIDTH = 390, 1280
PAPER_WIDTH = 718  # A4, less margins of 1 cm
WAIT_FOR_LAYOUT = """async () => {
    document.getAnimations().forEach(animation => animation.finish());
    await document.fonts.ready;
    await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
}"""


def evaluate_all(page, selector, expression):
    """Evaluate a JavaScript ``expression`` on each matching element ``e``; list truthy values."""
    values = page.eval_on_selector_all(selector, f"elements => elements.map(e => {expression})")
    return [value for value in values if value]


def resize_page(page, width, media="screen"):
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 900})
    page.evaluate(WAIT_FOR_LAYOUT)


def find_overflows(page, width, media="screen"):
    """Expand every solution, and list the elements that are clipped or scroll at ``width``."""
    page.emulate_media(reduced_motion="reduce")  # each frame of a sliding sidebar is slow to draw
    evaluate_all(page, "article details", "void (e.open = true)")
    resize_page(page, width, media)
    return page.evaluate(FIND_OVERFLOWS)


def wait_for_scroll_end(page):
    page.wait_for_function("[window.lastY, window.lastY = scrollY][0] === scrollY", polling=200)


@pytest.fixture(scope="module")
def load_page(open_page, site_url):
    """Open each page in the same tab, because a new one doubles the time to load."""
    page, errors = open_page("search.html")

    def load_page(path, width=LAPTOP_WIDTH):
        page.goto(site_url + "_static/book.css")  # so that the previous page is not laid out again
        page.emulate_media(reduced_motion="no-preference")
        resize_page(page, width)
        errors.clear()
        page.goto(site_url + path)
        page.evaluate(WAIT_FOR_LAYOUT)
        return page, errors

    return load_page


@pytest.fixture(scope="class", params=SOURCES)
def loaded_page(request, load_page):
    page, errors = load_page(f"chapters/{request.param}.html")
    return page, errors, SOURCES[request.param].read_text(encoding="utf-8")


class TestEachPage:
    def test_solutions_start_collapsed_and_link_to_exercises(self, loaded_page):
        page, _, source = loaded_page
        heights = evaluate_all(page, "article .solution", "e.offsetHeight")
        assert len(heights) == source.count("{solution-start}")
        assert all(height < 70 for height in heights)
        links = evaluate_all(page, "article .solution", "e.querySelector('a').hash")
        assert links == evaluate_all(page, "article .exercise", "'#' + e.id")

    def test_maths_is_typeset(self, loaded_page):
        page, _, _ = loaded_page
        assert evaluate_all(page, ".math", "!e.querySelector('mjx-math') && e.outerHTML") == []
        assert evaluate_all(page, "article :is(p, td, th)", FIND_RAW_TEX) == []
        # A browser's tab can show only plain text.
        assert page.locator("article h1 .math").count() == 0

    def test_figures_load_and_have_alt_text(self, loaded_page):
        page, _, source = loaded_page
        assert page.locator("article img").count() == source.count('"image/png"')
        is_invalid = "!e.naturalWidth || e.alt.length < 20 || e.alt.includes('_images/')"
        assert evaluate_all(page, "article img", f"({is_invalid}) && e.src.slice(0, 99)") == []

    def test_slider_on_key_press_changes_image(self, loaded_page):
        page, _, source = loaded_page
        sliders = page.locator("article .slider").all()
        assert len(sliders) == source.count('"A slider for ')
        for slider in sliders:
            control, states = slider.get_by_role("slider"), []
            for key in ("Home", "ArrowRight", "End"):
                control.press(key)
                value_text = slider.locator("output").inner_text()
                assert control.get_attribute("aria-valuetext") == value_text
                states.append((value_text, slider.locator("img").get_attribute("src")))
            assert [len(set(values)) for values in zip(*states, strict=True)] == [3, 3]

    def test_layout_on_laptop_has_no_overflow(self, loaded_page):
        assert find_overflows(loaded_page[0], LAPTOP_WIDTH) == []

    def test_layout_in_print_has_no_overflow(self, loaded_page):
        assert find_overflows(loaded_page[0], PAPER_WIDTH, "print") == []

    def test_layout_on_phone_has_no_clipping_and_few_scrolling_displays(self, loaded_page):
        page, _, _ = loaded_page
        overflows = find_overflows(page, PHONE_WIDTH)
        assert [overflow for overflow in overflows if overflow["kind"] != "scrolls"] == []
        assert (
            sum(overflow["isDisplayMath"] for overflow in overflows)
            <= page.locator("div.math").count() / 5
        )
        assert evaluate_all(page, "article span.math", FIND_WRAPPED_PUNCTUATION) == []

    def test_menu_on_phone_opens(self, loaded_page):
        page, _, _ = loaded_page
        resize_page(page, PHONE_WIDTH)
        page.evaluate("scrollTo({top: 0, behavior: 'instant'})")
        link = page.locator("nav.bd-links a", has_text="One slope")
        expect(link).not_to_be_in_viewport()
        page.locator(".primary-toggle:visible").click()
        expect(link).to_be_in_viewport()

    def test_page_has_no_errors_or_external_requests(self, loaded_page):
        assert loaded_page[1] == []


@pytest.mark.parametrize("name", ["genindex", "prf-prf", "py-modindex", "search"])
def test_index_page_has_no_overflow(load_page, name):
    page, errors = load_page(f"{name}.html")
    assert find_overflows(page, LAPTOP_WIDTH) == find_overflows(page, PHONE_WIDTH) == []
    assert errors == []


def test_source_page_has_no_overflow(load_page, site_directory):
    """These pages differ only in their articles. Loading each one in full takes a minute more."""
    files = sorted(site_directory.glob("_modules/**/*.html"))
    assert len(files) > 50
    page, errors = load_page("_modules/mathlib/core/results.html")
    for width in (LAPTOP_WIDTH, PHONE_WIDTH):
        resize_page(page, width)
        for file in files:
            page.evaluate(REPLACE_ARTICLE, file.read_text(encoding="utf-8"))
            assert page.evaluate(FIND_OVERFLOWS) == [], file
    assert errors == []


@pytest.fixture
def chapter_page(load_page):
    page, errors = load_page("chapters/03-ridge.html", PHONE_WIDTH)
    yield page
    assert errors == []


def test_derivation_reason_is_below_on_phone_and_beside_on_laptop(chapter_page):
    line = chapter_page.locator("#equation-ridge-df mjx-math").first
    reason = chapter_page.locator("#equation-ridge-df").get_by_text("the definition")
    assert reason.bounding_box()["y"] >= line.bounding_box()["y"] + line.bounding_box()["height"]
    resize_page(chapter_page, LAPTOP_WIDTH)
    assert reason.bounding_box()["y"] < line.bounding_box()["y"] + line.bounding_box()["height"]


def test_sidebar_on_section_click_closes_and_scrolls(chapter_page):
    chapter_page.locator(".secondary-toggle:visible").click()
    link = chapter_page.locator(".page-toc a", has_text="The ridge trace")
    link.click()
    expect(link).not_to_be_in_viewport()
    wait_for_scroll_end(chapter_page)
    expect(chapter_page.locator("h2", has_text="The ridge trace")).to_be_in_viewport()


def test_solution_title_link_scrolls_to_exercise_without_expanding(chapter_page):
    heights = evaluate_all(chapter_page, ".solution", "e.offsetHeight")
    chapter_page.locator(".solution").nth(1).get_by_role("link", name="Exercise 3.2").click()
    wait_for_scroll_end(chapter_page)
    expect(chapter_page.locator(".exercise .admonition-title").nth(1)).to_be_in_viewport()
    assert evaluate_all(chapter_page, ".solution", "e.offsetHeight") == heights


def test_back_navigation_restores_scroll_and_open_solution(chapter_page):
    chapter_page.goto(chapter_page.url.replace("03-ridge", "04-prior-location"))
    cross_page_links = chapter_page.locator("p a[href*='.html']")
    solution = chapter_page.locator(".solution", has=cross_page_links).first
    solution.locator("summary, button").first.press("Enter")
    link = solution.locator(cross_page_links).first
    link.evaluate("e => e.scrollIntoView({block: 'center', behavior: 'instant'})")
    wait_for_scroll_end(chapter_page)
    expected_box = link.bounding_box()
    with chapter_page.expect_navigation():
        link.click()
    chapter_page.go_back()
    wait_for_scroll_end(chapter_page)
    expect(link).to_be_in_viewport()
    assert link.bounding_box() == pytest.approx(expected_box, abs=2)
    # A new navigation starts with the solutions collapsed.
    chapter_page.goto(chapter_page.url + "?again")
    expect(link).not_to_be_visible()


def test_solutions_in_print_are_expanded(chapter_page):
    resize_page(chapter_page, PAPER_WIDTH, "print")
    assert min(evaluate_all(chapter_page, ".solution", "e.offsetHeight")) > 70


def test_appendix_reference_has_its_letter(chapter_page):
    reference = chapter_page.locator("article a[href*='identities.html#equation']").first
    number = reference.inner_text()
    assert re.fullmatch(r"\(A\.\d+\)", number)
    reference.click()
    chapter_page.wait_for_url("**/identities.html#*")  # also waits for the load event
    expect(chapter_page.locator(":target .eqno")).to_have_text(number)
