"""Adjust the theme's pages: repository buttons, scripts, and collapsible solutions."""

from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.writers.html5 import HTML5Translator
from sphinx_exercise.nodes import solution_node


def register_handlers(app: Sphinx) -> None:
    app.setup_extension("sphinx_exercise")
    app.add_node(solution_node, override=True, html=(_visit_solution, None))
    app.connect("config-inited", _enable_repository_buttons)
    app.connect("html-page-context", _remove_thebe_scripts)


def _visit_solution(translator: HTML5Translator, node: solution_node) -> None:
    """Write a solution as a closed ``details`` element, which needs no script."""
    title, *content = node.children
    # Omit "(easy, pencil)" from the link, so that the rest of the summary is a large tap target.
    exercise_name = title.next_node(nodes.reference)[0].astext().strip()
    link = f'<a href="#{node["target_label"]}">{exercise_name}</a>'
    translator.body.append(translator.starttag(node, "details"))
    translator.body.append(f"<summary>Solution to {link}</summary>\n")
    for child in content:
        child.walkabout(translator)
    translator.body.append("</details>\n")
    raise nodes.SkipNode


def _enable_repository_buttons(app: Sphinx, config: Config) -> None:
    """Show the repository, issue and Binder buttons if _config.yml sets ``repository.url``."""
    options = config.html_theme_options
    if options["repository_url"]:
        options["use_repository_button"] = options["use_issues_button"] = True
        options["launch_buttons"]["binderhub_url"] = "https://mybinder.org"


def _remove_thebe_scripts(
    app: Sphinx, pagename: str, template: str, context: dict[str, Any], doctree: object
) -> None:
    """Remove Thebe, which is unused. Jupyter Book loads it twice, which causes a script error."""
    context["script_files"] = [
        script
        for script in context["script_files"]
        if "thebe" not in f"{script.filename} {script.attributes}"
    ]
