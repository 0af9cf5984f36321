"""Write the index that _static/search.js searches.

Sphinx's own search returns whole pages, and quotes their raw TeX. This index lists passages, each
with the glossary entries that link into it.
"""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx

from _ext.search_passages import PassageExtractor, render_inline_html

GLOSSARY_DOCNAME = "chapters/glossary"
INDEX_PATH = "_static/search-index.js"  # a script, because a file:// page cannot fetch JSON


def register_handlers(app: Sphinx) -> None:
    app.connect("html-page-context", _index_page)
    app.connect("build-finished", _write_index)


def _index_page(
    app: Sphinx,
    pagename: str,
    template: str,
    context: dict[str, Any],
    doctree: nodes.document | None,
) -> None:
    """Cache a page's passages and glossary entries on disk, and configure the search template."""
    if pagename == "search":
        context.update(glossary=GLOSSARY_DOCNAME, search_index=INDEX_PATH)
    if doctree is None:
        return
    extractor = PassageExtractor(app.env, pagename, app.builder.get_target_uri(pagename))
    passages = extractor.extract_passages(doctree)
    entries = []
    if pagename == GLOSSARY_DOCNAME:
        passages = passages[:1]  # an entry is indexed under the passage that it links to
        entries = list(map(_parse_glossary_entry, doctree.findall(nodes.definition_list_item)))
    record = {"passages": [asdict(passage) for passage in passages], "entries": entries}
    path = _get_cache_path(app, pagename)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record), encoding="utf-8")


def _write_index(app: Sphinx, error: Exception | None) -> None:
    """Merge the pages' cached records, attaching each glossary entry to its target passage."""
    if app.builder.format != "html" or error:
        return
    records = {
        docname: json.loads(_get_cache_path(app, docname).read_bytes())
        for docname in sorted(app.env.found_docs)
    }
    entries = records[GLOSSARY_DOCNAME]["entries"]
    passages = [passage for record in records.values() for passage in record["passages"]]
    for passage in passages:
        anchors = passage.pop("anchors")
        passage["terms"] = [entry for entry in entries if entry["anchor"] in anchors]
    script = f"const PASSAGES = {json.dumps(passages, ensure_ascii=False)};\n"
    Path(app.outdir, INDEX_PATH).write_text(script, encoding="utf-8")


def _parse_glossary_entry(item: nodes.definition_list_item) -> dict[str, Any]:
    """Parse an entry of the form ``name (abbreviation)``, whose definition ends with a link.

    Italic phrases in the definition are synonyms of the name.
    """
    term, definition = item.children
    *definition_nodes, link = definition[0].children
    title = render_inline_html(term)
    name, *abbreviations = filter(None, re.split(r" \((.+)\)", title))
    synonyms = [render_inline_html(node) for node in definition.findall(nodes.emphasis)]
    return {
        "title": title,
        "names": [name, *abbreviations, *synonyms],
        "definition": "".join(map(render_inline_html, definition_nodes)).strip(),
        "anchor": link["refuri"].partition("#")[2],
    }


def _get_cache_path(app: Sphinx, docname: str) -> Path:
    """Return the file for a page's record, which persists across incremental builds."""
    return Path(app.doctreedir, "search", f"{docname}.json")
