"""The zip of notebooks, unpacked outside the project, in a JupyterLab with no extensions."""

import os
import re
import secrets
import socket
import subprocess
import sys
from zipfile import ZipFile

import nbformat
import pytest
from nbformat.v4 import new_markdown_cell, new_notebook
from playwright.sync_api import expect

CHAPTER = "04-prior-location.ipynb"  # quick to run, with a slider and a link to the identities
TIMEOUT_MS = 60_000  # long enough for a busy machine


def write_tex_sample_notebook(notebook_directory):
    """Write a notebook with the shortest formula for each TeX command; return the formula count."""
    notebooks = (nbformat.read(path, as_version=4) for path in notebook_directory.glob("*.ipynb"))
    texts = (cell.source for book in notebooks for cell in book.cells if "outputs" not in cell)
    prose = re.sub(r"(`+).*?\1", "", "\n".join(texts), flags=re.DOTALL)
    formulas = [match[0] for match in re.finditer(r"(\$\$?)[^$]+\1", prose)]
    shortest = {
        command: formula
        for formula in sorted(formulas, key=len, reverse=True)
        for command in re.findall(r"\\(?:begin\{\w+\}|[a-zA-Z]+|.)", formula)
    }
    sample = set(shortest.values())
    cell = new_markdown_cell("\n\n".join(sorted(sample)))
    nbformat.write(new_notebook(cells=[cell]), notebook_directory / "commands.ipynb")
    return len(sample)


@pytest.fixture(scope="module")
def notebook_directory(site_directory, tmp_path_factory):
    notebook_directory = tmp_path_factory.mktemp("unzipped")
    with ZipFile(site_directory / "_sources/shrink-and-select-notebooks.zip") as archive:
        archive.extractall(notebook_directory)
    return notebook_directory


@pytest.fixture(scope="module")
def lab_url(notebook_directory, tmp_path_factory):
    """Start a server that is isolated from the user's settings, and yield the chapter's URL."""
    home = tmp_path_factory.mktemp("jupyter")
    variables = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
    token = secrets.token_hex()
    env = os.environ | dict.fromkeys(variables, str(home)) | {"JUPYTER_TOKEN": token}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "jupyterlab", "--core-mode", "--no-browser", "--allow-root"]
    command += ["--ip=127.0.0.1", f"--port={port}", "--LabApp.expose_app_in_browser=True"]
    command += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    with subprocess.Popen(
        command, cwd=notebook_directory, env=env, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert any("is running at" in line for line in server.stderr)
            yield f"http://127.0.0.1:{port}/lab/tree/{CHAPTER}?token={token}"
        finally:
            server.terminate()
            server.communicate()


def test_jupyterlab_runs_chapter_follows_link_and_renders_tex(
    notebook_directory, lab_url, open_page
):
    site, _ = open_page("chapters/bibliography.html")
    page = site.context.browser.new_page()  # a new context, without the fixture's error list
    page.set_default_timeout(TIMEOUT_MS)
    page.goto(lab_url)

    def locate_tab(file):
        label = page.locator(".lm-DockPanel-tabBar li", has_text=file).get_attribute("id")
        return page.locator(f'[aria-labelledby="{label}"]')

    def execute_command(name, **arguments):
        page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }",
            [name, arguments],
        )

    notebook = locate_tab(CHAPTER)
    page.get_by_text("| Idle").wait_for()
    execute_command("notebook:run-all-cells")
    slider = notebook.locator("input[type=range]").first
    slider.wait_for(state="attached")
    assert slider.is_enabled()
    assert notebook.locator("[data-mime-type$=stderr], [data-mime-type$=error]").count() == 0

    solutions = notebook.locator("details")
    exercise_count = (notebook_directory / CHAPTER).read_text(encoding="utf-8").count("**Exercise ")
    expect(solutions).to_have_count(
        exercise_count, timeout=TIMEOUT_MS
    )  # cells are rendered incrementally
    assert notebook.locator("details[open]").count() == 0
    solutions.last.locator("summary").click()
    expect(solutions.last.locator("p").first).to_be_visible()

    link = notebook.locator('a[href*="identities.ipynb"][href*="#cell-id=equation-"]').first
    anchor = link.get_attribute("href").partition("#cell-id=")[2]
    link.click()
    equation = locate_tab("identities.ipynb").locator(
        f'[data-jupyter-id="{anchor}"] + p mjx-container'
    )
    expect(equation).to_be_in_viewport(timeout=TIMEOUT_MS)

    formula_count = write_tex_sample_notebook(notebook_directory)
    execute_command(
        "docmanager:open", path="commands.ipynb", kernelPreference={"shouldStart": False}
    )
    commands = locate_tab("commands.ipynb")
    expect(commands.locator("mjx-container")).to_have_count(formula_count, timeout=TIMEOUT_MS)
    # MathJax shows a command that it does not know in red.
    assert commands.locator("mjx-merror, mjx-container [style*=red]").all_text_contents() == []
