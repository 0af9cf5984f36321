"""Find each term's parents, for heredity: x and z for x:z, and x for I(x**2)."""

import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from mathlib._typing import Array
from mathlib.data.design import Design
from mathlib.formula.polynomials import PolynomialParser
from mathlib.formula.transforms import Variable

type Powers = Counter[str]  # a term as a product: x²z is {"x": 2, "z": 1}

# A product or a power in a column's name, as a formula or scikit-learn's PolynomialFeatures has it.
PRODUCT_SEPARATOR = re.compile(r"\s*(?::|(?<!\*)\*(?!\*))\s*|(?<![*^])\s+(?![*^])")
POWER_IN_NAME = re.compile(r"(?P<base>.+?)\s*(?:\^|\*\*)\s*0*(?P<exponent>[1-9]\d*)")
# scikit-learn's ColumnTransformer prefixes only the first factor, as in "poly__x z".
TRANSFORMER_PREFIX = re.compile(r"(?:\w+?__)*")


def find_parent_pairs(design: Design) -> Array:
    """Return the (child, parent) indexes among the active terms, with shape (pairs, 2).

    A parent is a term whose product of factors properly divides the child's.
    """
    coding = design.reader.coding
    names = design.terms.name_list
    name_parser = _NameParser(names)
    products: list[Powers] = []
    for term in np.flatnonzero(design.terms.active_mask).tolist():
        variables = coding.terms[term] if coding else [Variable(names[term], [names[term]])]
        factors = (factor for variable in variables for factor in _list_factors(variable))
        products.append(sum(map(name_parser.parse_name, factors), Counter()))

    # Indexing the terms by one factor avoids comparing every pair.
    terms_by_first_factor = defaultdict(list)
    for term, product in enumerate(products):
        terms_by_first_factor[min(product)].append(term)
    pairs = [
        (child, parent)
        for child, product in enumerate(products)
        for factor in product
        for parent in terms_by_first_factor[factor]
        if products[parent] < product
    ]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


def _list_factors(variable: Variable) -> list[str]:
    """Return the names in the leading monomial of ``variable``: x, x and z for 2(x − 1)²z."""
    (polynomial,) = PolynomialParser(expand_sums=False).parse_variable(variable)
    return [str(name) for name, _ in max(polynomial, key=len, default=())] or [variable.name]


class _NameParser:
    """Parse a column's name as a product of other columns, whose names may contain spaces."""

    def __init__(self, names: list[Any]) -> None:
        self.names = set(map(str, names))
        self.cache: dict[tuple[str, str], Powers] = {}

    def parse_name(self, name: str) -> Powers:
        """Return the powers of the columns in ``name``, or else ``name`` as its only factor."""
        text = name[2:-1] if name.startswith("I(") and name.endswith(")") else name
        prefix = next(TRANSFORMER_PREFIX.finditer(text))[0]
        powers = self._parse_product(text, "")
        if prefix and powers.total() < 2:
            powers = self._parse_product(text.removeprefix(prefix), prefix)
        return powers or Counter([name])

    def _parse_product(self, text: str, prefix: str) -> Powers:
        """Return the powers in ``text``; none unless ``prefix`` plus each factor is a column."""
        if (text, prefix) not in self.cache:
            powers = self._split_product(text, prefix) or self._parse_factor(text, prefix)
            self.cache[text, prefix] = powers
        return self.cache[text, prefix]

    def _split_product(self, text: str, prefix: str) -> Powers:
        """Parse ``text`` as a factor times a product, at the first separator where both parse."""
        for separator in PRODUCT_SEPARATOR.finditer(text):
            left = text[: separator.start()]
            if not self._parse_factor(left, prefix):
                continue
            if right := self._parse_product(text[separator.end() :], prefix):
                return self._parse_product(left, prefix) + right
        return Counter()

    def _parse_factor(self, text: str, prefix: str) -> Powers:
        """Parse ``text`` as one column or a power of one. Return no powers if it is neither."""
        match = POWER_IN_NAME.fullmatch(text)
        if match and prefix + match["base"] in self.names:
            base = self._parse_product(match["base"], prefix)
            return Counter({name: power * int(match["exponent"]) for name, power in base.items()})
        return Counter([prefix + text] if prefix + text in self.names else [])
