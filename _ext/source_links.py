"""Link equations and API entries to the library's source pages, and the source back to the book.

A function declares that it computes an equation by citing it in its docstring with the ``eq``
role. In a docstring that the API page shows, the role is only a reference, and gets no link from
the book. sphinx.ext.viewcode generates the source pages.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.domains.math import MathDomain
from sphinx.domains.python import PythonDomain
from sphinx.environment import BuildEnvironment
from sphinx.ext.viewcode import is_supported_builder, viewcode_anchor
from sphinx.pycode import ModuleAnalyzer

PROJECT_ROOT = Path(__file__).parents[1]
API_DOCNAME = "chapters/api"
EQ_ROLE_PATTERN = re.compile(r":eq:`([\w-]+)`")
# The HTML that viewcode puts before a definition, and after one or more nested definitions.
BLOCK_START_PATTERN = re.compile(
    r'(?P<tag><div class="viewcode-block" id="[^"]+">)\n'
    r'(?P<docs_link><a class="viewcode-back" href="[^"#]*#(?P<name>[^"]+)">[^<]*</a>)\n'
)
BLOCK_END_PATTERN = re.compile(r"(</div>\n)+\n")


class SourceLocation(NamedTuple):
    """Where a function or class is defined. ``qualname`` is also its anchor on the source page."""

    module: str
    qualname: str

    @property
    def pagename(self) -> str:
        return "_modules/" + self.module.replace(".", "/")


def register_handlers(app: Sphinx) -> None:
    app.setup_extension("sphinx.ext.viewcode")
    app.connect("doctree-read", _add_missing_source_links, priority=600)  # after viewcode
    app.connect("env-updated", _register_all_modules)
    app.connect("doctree-resolved", _link_equations_to_source)
    app.connect("html-page-context", _link_source_to_book)


def _add_missing_source_links(app: Sphinx, doctree: nodes.document) -> None:
    """Add "[source]" to the API entries that viewcode omits: properties and inherited methods."""
    for signature in doctree.findall(addnodes.desc_signature):
        if not signature.next_node(viewcode_anchor):
            location = _locate_definition(f"{signature['module']}:{signature['fullname']}")
            signature += viewcode_anchor(
                reftarget=location.pagename, refid=location.qualname, refdoc=app.env.docname
            )


def _register_all_modules(app: Sphinx, env: BuildEnvironment) -> None:
    """Make viewcode generate a page for every module, with an anchor for every definition.

    By default it covers only what the API page lists, and it has no public option for more.
    """
    entries = env._viewcode_modules  # type: ignore[attr-defined]
    for module, path in _find_modules().items():
        analyzer = ModuleAnalyzer.for_file(str(path), module)
        analyzer.find_tags()
        _, tags, anchors, _ = entries.setdefault(module, (analyzer.code, analyzer.tags, {}, module))
        anchors |= dict.fromkeys(tags, API_DOCNAME)


def _link_equations_to_source(app: Sphinx, doctree: nodes.document, docname: str) -> None:
    """Insert an "In the code" line after each equation that a function computes."""
    if not is_supported_builder(app.builder):
        return
    documented = {
        _locate_definition(name)
        for name, entry in cast(PythonDomain, app.env.get_domain("py")).objects.items()
        if entry.objtype in ("function", "method", "property")
    }
    for equation in list(doctree.findall(nodes.math_block)):
        links = [
            f'<a href="{app.builder.get_relative_uri(docname, location.pagename)}'
            f'#{location.qualname}" title="{location.module}">{location.qualname}</a>'
            for location in _find_citing_functions().get(equation.get("label"), [])
            if location not in documented
        ]
        if links:
            markup = f'<div class="in-the-code">In the code: {", ".join(links)}</div>'
            index = equation.parent.index(equation) + 1
            equation.parent.insert(index, nodes.raw("", markup, format="html"))


def _link_source_to_book(
    app: Sphinx, pagename: str, template: str, context: dict[str, Any], doctree: object
) -> None:
    """On a source page, replace each ``eq`` role with the equation's number, as a link."""
    if not pagename.startswith("_modules/"):
        return
    equations = cast(MathDomain, app.env.get_domain("math")).equations
    documented_names = cast(PythonDomain, app.env.get_domain("py")).objects

    def format_equation_link(role: re.Match[str]) -> str:
        label = role[1]
        if label not in equations:  # tests/book/test_equation_roles.py reports an unknown label
            return role[0]
        docname, _ = equations[label]
        anchor = nodes.make_id(f"equation-{label}")
        number = ".".join(map(str, app.env.toc_fignumbers[docname]["displaymath"][anchor]))
        uri = app.builder.get_relative_uri(pagename, docname)
        return f'<a class="in-the-book" href="{uri}#{anchor}">({number})</a>'

    def remove_dangling_docs_link(block: re.Match[str]) -> str:
        return block["tag"] + (block["docs_link"] if block["name"] in documented_names else "")

    body = EQ_ROLE_PATTERN.sub(format_equation_link, context["body"])
    body = BLOCK_START_PATTERN.sub(remove_dangling_docs_link, body)
    # viewcode's newlines would appear as blank lines that the source does not have.
    context["body"] = BLOCK_END_PATTERN.sub(lambda match: match[0].replace("\n", ""), body)


def _locate_definition(name: str) -> SourceLocation:
    """Import the object with the public dotted ``name``, and return where it is defined."""
    member = resolve_name(name)
    # A property stores its function in fget, and a cached_property in func.
    function = getattr(member, "fget", getattr(member, "func", member))
    return SourceLocation(function.__module__, function.__qualname__)


def _find_modules() -> dict[str, Path]:
    """Map the dotted name of each module of the library to its file."""
    modules = {}
    for path in sorted(PROJECT_ROOT.glob("mathlib/**/*.py")):
        parts = path.relative_to(PROJECT_ROOT).with_suffix("").parts
        modules[".".join(parts).removesuffix(".__init__")] = path
    return modules


@cache
def _find_citing_functions() -> dict[str, list[SourceLocation]]:
    """Map each equation's label to the functions whose docstrings cite it."""
    locations = defaultdict(list)
    for module, path in _find_modules().items():
        for qualname, function in _iter_functions(ast.parse(path.read_bytes())):
            for label in set(EQ_ROLE_PATTERN.findall(ast.get_docstring(function) or "")):
                locations[label].append(SourceLocation(module, qualname))
    return locations


def _iter_functions(
    scope: ast.Module | ast.ClassDef, prefix: str = ""
) -> Iterator[tuple[str, ast.FunctionDef]]:
    """Yield the qualified name and the node of each function and method in ``scope``."""
    for node in scope.body:
        if isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _iter_functions(node, f"{prefix}{node.name}.")
