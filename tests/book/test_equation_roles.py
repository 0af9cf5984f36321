"""The ``eq`` roles in the library's docstrings, against the labels of the book."""

import re

from support import REPOSITORY_ROOT, read_markdown

EQ_ROLE_PATTERN = re.compile(r":eq:`([^`]*)`")
LABEL_PATTERN = re.compile(r"\$\$ *\(([\w-]+)\)")


def test_eq_roles_cite_only_labels_of_the_book():
    citations = {
        (path.name, label)
        for path in REPOSITORY_ROOT.glob("mathlib/**/*.py")
        for label in EQ_ROLE_PATTERN.findall(path.read_text(encoding="utf-8"))
    }
    pages = [*REPOSITORY_ROOT.glob("chapters/*.md"), *REPOSITORY_ROOT.glob("chapters/*.ipynb")]
    labels = {label for page in pages for label in LABEL_PATTERN.findall(read_markdown(page))}
    assert citations
    assert [(name, label) for name, label in citations if label not in labels] == []
