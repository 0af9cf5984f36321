"""The search page, at the size of a phone's screen."""

import re
from functools import cache
from urllib.parse import urldefrag

import pytest
from playwright.sync_api import expect

PHONE_VIEWPORT = {"width": 390, "height": 800}
TEX_PATTERN = re.compile(r"\\[A-Za-z(\[]|\$|[_^]\{")
# Type each query, and return its results.
RUN_QUERIES = """queries => queries.map(query => {
    const input = document.querySelector(".bd-search-container input");
    input.value = query;
    input.dispatchEvent(new Event("input"));
    return [...document.querySelectorAll("#search-results li")].map(item => ({
        url: item.querySelector("a").getAttribute("href"),
        title: item.querySelector("a").textContent,
        text: item.textContent,
    }));
})"""
EXPECTED_FIRST_HITS = {
    "LOOCV": "07-choosing-k.html#term-loocv",
    "posterior mean": "01-one-slope.html#term-posterior-mean",
    "MAP": "01-one-slope.html#term-map",
    "ssvs": "08-spike-and-slab.html#term-ssvs",
    "PIPs": "08-spike-and-slab.html#term-pip",
    "MCMC": "11-gibbs.html#term-mcmc",
    "spike and slab": "08-spike-and-slab.html#term-spike-and-slab",
    "regularization": "03-ridge.html#term-regularisation",
    "non-centered": "16-other-priors.html#term-non-centred",
    "rhat": "11-gibbs.html#term-r-hat",
    "R2": "02-least-squares.html#term-r-squared",
    "what is a Bayes factor?": "08-spike-and-slab.html#term-bayes-factor",
    "colinearity": "02-least-squares.html#term-collinearity",
    "heterosced": "18-analysis.html#term-heteroscedasticity",
    "Woodbury": "identities.html#the-woodbury-identity",
    "missing values": "own-data.html#gaps-constants-and-twins",
    "exercise 3.1": "03-ridge.html#ex-ridge-uncorrelated",
    "ml.ridge": "api.html#mathlib.ridge",
    "spike_slab": "api.html#mathlib.spike_slab",
    "SpikeSlab": "api.html#mathlib.SpikeSlab",
    "GPrior": "api.html#mathlib.GPrior",
}


@pytest.fixture(scope="module")
def page(open_page):
    page, errors = open_page("search.html")
    page.set_viewport_size(PHONE_VIEWPORT)
    yield page
    assert errors == []


def run_query(page, query):
    return page.evaluate(RUN_QUERIES, [query])[0]


@pytest.mark.parametrize("query", EXPECTED_FIRST_HITS)
def test_search_ranks_definition_first(page, query):
    assert run_query(page, query)[0]["url"] == f"chapters/{EXPECTED_FIRST_HITS[query]}"


def test_search_for_glossary_name_ranks_its_target_first(page, site_directory):
    glossary = (site_directory.parents[1] / "chapters/glossary.md").read_text(encoding="utf-8")
    targets = {}
    for term, definition, target in re.findall(r"(.+)\n: (.+)\(#(.+)\)\n", glossary):
        for name in [term.split(" (")[0], *re.findall(r"\*(.+?)\*", definition)]:
            targets.setdefault(name, set()).add(target)
    assert len(targets) > 350
    first_hits = page.evaluate(
        f"queries => ({RUN_QUERIES})(queries).map(hits => hits[0])", list(targets)
    )
    first_anchors = {
        name: hit["url"].partition("#")[2] for name, hit in zip(targets, first_hits, strict=True)
    }
    assert {
        name: anchor for name, anchor in first_anchors.items() if anchor not in targets[name]
    } == {}


def test_search_index_urls_resolve(page, site_directory):
    @cache
    def read_anchors(path):
        return {
            "",
            *re.findall(r' id="([^"]+)"', (site_directory / path).read_text(encoding="utf-8")),
        }

    urls = map(urldefrag, page.evaluate("PASSAGES.map(passage => passage.url)"))
    assert [url for url in urls if url.fragment not in read_anchors(url.url)] == []


def test_search_results_render_maths_without_tex(page):
    assert run_query(page, "choosing k")[0]["title"] == "Choosing k"
    assert "σ2" in run_query(page, "sigma is unknown")[0]["title"]
    expect(page.locator("#search-results li a sup").first).to_have_text("2")
    queries = ["posterior mean", "beta", "sigma", "theta", "g-prior", "inverse", "sum", "exercise"]
    for hits in page.evaluate(RUN_QUERIES, queries):
        assert len(hits) > 10
        assert [hit["text"] for hit in hits if TEX_PATTERN.search(hit["text"])] == []


def test_search_results_on_phone_do_not_overflow(page):
    for query in ["posterior mean", "coef_given_inclusion", "Woodbury"]:
        assert run_query(page, query)
        assert page.locator("#search-results").evaluate("e => e.scrollWidth <= e.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("zzzz", "Nothing was found"),
        ("(*", "Nothing was found"),
        ("constructor", "Nothing was found"),
        ("horseshoe zzzz", "No passage has all"),
        ("  ", "^$"),
    ],
)
def test_search_without_full_match_reports_status(page, query, status):
    run_query(page, query)
    expect(page.locator("#search-results [role=status]")).to_have_text(re.compile(status))


def test_search_dialog_navigates_to_definition_and_back(open_page):
    page, errors = open_page("chapters/glossary.html")
    page.set_viewport_size(PHONE_VIEWPORT)
    page.locator(".search-button__button:visible").last.click()
    page.locator("dialog input[type=search]").fill("LOO CV")
    page.keyboard.press("Enter")
    first = page.locator("#search-results a").first
    first.click()
    page.wait_for_url("**/07-choosing-k.html#term-loocv")  # also waits for the load event
    expect(page.locator("#term-loocv")).to_be_in_viewport()
    page.go_back()
    expect(first).to_contain_text("LOOCV")
    assert errors == []


def test_search_works_from_file_url(page, site_directory):
    file_page = page.context.browser.new_page()
    file_page.goto((site_directory / "search.html").as_uri() + "?q=ESS")
    expect(file_page.locator("#search-results a").first).to_have_text("effective sample size")
    file_page.close()
