"""Build products and powers from centred variables, so that a prior does not depend on origins.

Each column of a term is the indicator of a cell times a polynomial in the numeric sources, and the
labels that share a polynomial form a *block*. Centring adds monomials of lower degree. If other
blocks span those, the model is unchanged, and its coefficients can be mapped back to the user's.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mathlib._typing import Array
from mathlib.data import encoding
from mathlib.data.encoding import INTERCEPT, Coding, ColumnPolynomials, VariableCache
from mathlib.data.model_frame import ModelFrame, PredictorReader
from mathlib.formula import polynomials
from mathlib.formula.polynomials import ExpansionError, Polynomial, Span, Substitution

# Least squares on indicators has errors near 1e-15, relative to its largest input. True entries
# are seldom below 1 / MAX_TERM_COLUMNS.
PROJECTION_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Uncentring:
    """The centred columns equal ``user's columns @ matrix + constants``."""

    matrix: sparse.csr_array  # (labels, labels)
    constants: Array  # (labels,)


class _TermLayout(NamedTuple):
    """The labels of one term, or of the intercept."""

    labels: slice
    indexes: dict[str, Array]  # by variable: its column in each label
    numeric_names: list[str]
    category_names: frozenset[str]
    block_of_label: Array  # blocks enumerate the numeric variables' columns, last fastest
    margins: dict[frozenset[str], int]  # from ``find_margins``


class _CentredTerm(NamedTuple):
    sources: frozenset[str]  # the names of those that are centred
    # By the index of another term: the multiple of each of its blocks that centring adds to each
    # block of this term, with shape (its blocks, this term's blocks).
    additions: dict[int, Array]


def encode_predictors(
    model_frame: ModelFrame, centre: bool
) -> tuple[Array, PredictorReader, Uncentring | None, Array | float]:
    """Encode the training rows. With ``centre``, centre products wherever that keeps the span.

    Return the raw matrix (rows, labels), the reader for new rows, the uncentring if any term is
    centred, and the factor by which centring magnifies each label's relative rounding error.
    """
    reader, cache = model_frame.reader, model_frame.raw
    if not isinstance(cache, VariableCache):
        return cache, reader, None, 1.0
    assert reader.coding is not None
    if centre:
        # Values that overflow stay uncentred, and the caller's range check then names them.
        with suppress(OverflowError):
            centrer = _Centrer(reader.coding, cache, model_frame.weights, model_frame.intercept)
            if centred_terms := centrer.centre_terms():
                coding, rounding_factors = centrer.build_coding(centred_terms)
                uncentring = _build_uncentring(centrer.layouts, centred_terms, len(coding.labels))
                raw = coding.encode(cache)
                return raw, replace(reader, coding=coding), uncentring, rounding_factors
    return reader.coding.encode(cache), reader, None, 1.0


class _Centrer:
    """Decide which sources each term of ``coding`` can centre, by exact polynomial algebra."""

    def __init__(
        self, coding: Coding, cache: VariableCache, weights: Array, intercept: bool
    ) -> None:
        self.coding = coding
        self.cache = cache
        self.weights = weights / weights.sum()
        self.intercept = intercept
        self.parser = polynomials.PolynomialParser()
        self.variables = {v.name: v for t in coding.terms for v in t if v.name not in coding.levels}
        # By numeric variable: the polynomial of each column, and the sources that it may centre.
        self.columns: dict[str, list[Polynomial]] = {}
        self.sources: dict[str, frozenset[str]] = defaultdict(frozenset)
        for name, variable in self.variables.items():
            factor = cache.get_factor(variable)
            self.columns[name] = self.parser.parse_variable(variable, len(factor.labels))
            if not factor.sums_to_one:  # such a basis has contrasts, like a category
                self.sources[name] = polynomials.list_sources(self.columns[name])
        self._moments: dict[str, tuple[Array, Array]] = {}
        self._expansions: dict[tuple[str, frozenset[str]], list[Polynomial]] = {}
        self._spans: dict[tuple[frozenset[str], bool], Span] = {}

    def centre_terms(self) -> dict[int, _CentredTerm]:
        """Choose the sources to centre in each term, and return the terms that have any.

        A term whose parents are all spanned has every source centred. Any other has only the
        sources whose shift leaves the whole formula's span unchanged, such as z in ``x + x:z``.
        """
        centred_terms = {}
        incomplete_terms = {}
        fixed_sources: set[str] = set()
        for term, variables in enumerate(self.coding.terms):
            sources = frozenset(s for variable in variables for s in self.sources[variable.name])
            degrees = map(polynomials.get_degree, self.columns.get(variables[0].name, []))
            is_linear = len(variables) == 1 and max(degrees, default=0) == 1
            if not sources or (is_linear and self.intercept):  # the intercept absorbs the origin
                continue
            if centred := self._centre_term(term, sources):
                centred_terms[term] = centred
            else:
                incomplete_terms[term] = sources
                fixed_sources |= {s for s in sources if not self._centre_term(term, frozenset([s]))}
        for term, sources in incomplete_terms.items():
            if (free := sources - fixed_sources) and (centred := self._centre_term(term, free)):
                centred_terms[term] = centred
        return centred_terms

    def build_coding(self, centred_terms: dict[int, _CentredTerm]) -> tuple[Coding, Array]:
        """Return the coding with ``centred_terms``, and each label's rounding factor."""
        centred_columns = {}
        columns_by_key = {}
        rounding_factors = np.ones(len(self.coding.labels))
        for term, centred in centred_terms.items():
            layout = self.layouts[term]
            for name, indexes in layout.indexes.items():
                if sources := centred.sources & self.sources[name]:
                    if (name, sources) not in columns_by_key:
                        columns_by_key[name, sources] = self._build_columns(name, sources)
                    centred_columns[term, name], ratios = columns_by_key[name, sources]
                    rounding_factors[layout.labels] += ratios[indexes]
        names = sorted({source for name, _ in columns_by_key for source in self.sources[name]})
        coding = replace(
            self.coding,
            centred_columns=centred_columns,
            sources={name: self.parser.sources[name] for name in names},
            source_means={name: self._get_moments(name)[0] for name in names},
        )
        return coding, rounding_factors

    @cached_property
    def layouts(self) -> dict[int, _TermLayout]:
        """The layout of each term by index. The intercept has one label, after all the others."""
        terms = [list(map(self.cache.get_factor, term)) for term in self.coding.terms]
        layouts = {}
        start = 0
        for term, margins in enumerate(encoding.find_margins(terms, self.intercept)):
            table = self.coding.nested_indexes.get(term)
            if table is None:
                table = encoding.build_crossed_indexes(terms[term])
            indexes = {factor.name: table[:, j] for j, factor in enumerate(terms[term])}
            numeric_names = [name for name in indexes if name in self.columns]
            blocks = np.zeros(len(table), dtype=int)
            for name in numeric_names:
                blocks = blocks * len(self.columns[name]) + indexes[name]
            categories = frozenset(indexes).difference(numeric_names)
            labels = slice(start, start := start + len(table))
            layouts[term] = _TermLayout(labels, indexes, numeric_names, categories, blocks, margins)
        if self.intercept:
            labels = slice(start, start + 1)
            layouts[INTERCEPT] = _TermLayout(labels, {}, [], frozenset(), np.zeros(1, int), {})
        return layouts

    def _centre_term(self, term: int, sources: frozenset[str]) -> _CentredTerm | None:
        """Centre ``sources`` in ``term``. Return None if that would change the formula's span."""
        try:
            user_blocks = self._expand_term(term)
            centred_blocks = self._expand_term(term, sources)
        except ExpansionError:
            return None
        additions: dict[int, Array] = {}
        for block, difference in enumerate(centred_blocks):
            polynomials.add_multiple(difference, user_blocks[block], -1)
            for use_identities in (False, True):  # identities are slow to find, and seldom needed
                span = self._get_span(self.layouts[term].category_names, use_identities)
                remainder, combination = span.reduce_polynomial(difference)
                if not remainder:
                    break
            # Adding only blocks of lower degree is invertible, so the span cannot shrink.
            degree = self._degrees[term][block]
            if remainder or any(self._degrees[t][b] >= degree for t, b in combination):
                return None
            for (parent, parent_block), coefficient in combination.items():
                if parent not in additions:
                    additions[parent] = np.zeros((len(self._degrees[parent]), len(user_blocks)))
                additions[parent][parent_block, block] = coefficient
        return _CentredTerm(sources, additions)

    def _get_span(self, categories: frozenset[str], use_identities: bool) -> Span:
        """Return the polynomials that have a slope in every cell of ``categories``.

        Each is keyed by (term, block). Where blocks are collinear, the lower degree is preferred.
        """
        if (categories, use_identities) not in self._spans:
            blocks: dict[tuple[int, int], Polynomial] = {}
            identities = []
            for term, layout in self.layouts.items():
                if categories <= layout.category_names:
                    with suppress(ExpansionError):
                        blocks |= {(term, i): p for i, p in enumerate(self._expand_term(term))}
                        identities += self._list_identities(term) if use_identities else []
            keys = sorted(blocks, key=lambda key: (self._degrees[key[0]][key[1]], key))
            span = Span({key: blocks[key] for key in keys}, identities)
            self._spans[categories, use_identities] = span
        return self._spans[categories, use_identities]

    @cached_property
    def _degrees(self) -> dict[int, list[int]]:
        """By term: each block's degree. A basis that sums to one has degree 0, like a category."""
        degrees = {
            name: [polynomials.get_degree(p) if self.sources[name] else 0 for p in columns]
            for name, columns in self.columns.items()
        }
        return {
            term: list(map(sum, product(*(degrees[name] for name in layout.numeric_names))))
            for term, layout in self.layouts.items()
        }

    def _expand_term(self, term: int, sources: frozenset[str] = frozenset()) -> list[Polynomial]:
        """Return the polynomial of each block of ``term``, with ``sources`` centred."""
        factors = []
        for name in self.layouts[term].numeric_names:
            own_sources = sources & self.sources[name]
            if (name, own_sources) not in self._expansions:
                shifts = self._build_shifts(own_sources, -1)
                leading = (
                    polynomials.drop_lower_monomials(p, own_sources) for p in self.columns[name]
                )
                self._expansions[name, own_sources] = [
                    self.parser.expand_linear_sums(polynomials.substitute_symbols(p, shifts))
                    for p in leading
                ]
            factors.append(self._expansions[name, own_sources])
        return list(map(polynomials.multiply_polynomials, product(*factors)))

    def _list_identities(self, term: int) -> list[Polynomial]:
        """Return each identity of a basis in ``term``, times any of the term's other factors."""
        names = self.layouts[term].numeric_names
        one: Polynomial = {(): 1}
        choices = [[one, *self._expansions[n, frozenset()], *self._identities[n]] for n in names]
        return [
            polynomials.multiply_polynomials(factors)
            for i, name in enumerate(names)
            for factors in product(self._identities[name], *choices[:i], *choices[i + 1 :])
        ]

    @cached_property
    def _identities(self) -> dict[str, list[Polynomial]]:
        """By numeric variable: polynomials that are zero in every row. Only a basis has any."""
        return {
            name: self.parser.find_basis_identities(variable, self.cache.get_values)
            for name, variable in self.variables.items()
        }

    def _build_columns(self, name: str, sources: frozenset[str]) -> tuple[ColumnPolynomials, Array]:
        """Return a variable's entry in ``Coding.centred_columns``, with ``sources`` centred.

        Also return, for each column, the sum of |mean| / sd over its centred factors.
        """
        columns = [polynomials.drop_lower_monomials(p, sources) for p in self.columns[name]]
        ratios = [
            sum(self._get_moments(s)[1][i] for s, i in max(column, key=len) if s in sources)
            for column in columns
        ]
        # The coding subtracts the mean of every source, so add it back to the uncentred ones.
        shifts = self._build_shifts(self.sources[name] - sources, 1)
        shifted = (polynomials.substitute_symbols(column, shifts) for column in columns)
        return tuple(map(polynomials.convert_to_floats, shifted)), np.array(ratios)

    def _build_shifts(self, sources: frozenset[str], sign: int) -> Substitution:
        """Return ``symbol + sign * mean`` for each column of ``sources``."""
        return {
            (source, i): {((source, i),): 1, (): sign * polynomials.convert_to_rational(mean)}
            for source in sources
            for i, mean in enumerate(self._get_moments(source)[0])
        }

    @np.errstate(all="ignore")  # the caller reports NaN and infinity
    def _get_moments(self, source: str) -> tuple[Array, Array]:
        """Return the weighted mean and |mean| / sd of each column of ``source``."""
        if source not in self._moments:
            values = self.cache.get_values(self.parser.sources[source])
            # Subtracting the first row makes the mean of a constant exact.
            means = values[:, 0] + (values - values[:, :1]) @ self.weights
            sds = np.sqrt((values - means[:, None]) ** 2 @ self.weights)
            self._moments[source] = means, np.where(sds > 0, np.abs(means) / sds, 0.0)
        return self._moments[source]


def _build_uncentring(
    layouts: dict[int, _TermLayout], centred_terms: dict[int, _CentredTerm], label_count: int
) -> Uncentring:
    """Convert the ``additions`` of ``centred_terms``, which are by block, to a matrix by label."""
    blocks = []
    constants = np.zeros(label_count)
    for term, centred in centred_terms.items():
        child = layouts[term]
        for parent_index, additions in centred.additions.items():
            parent = layouts[parent_index]
            slopes = additions[parent.block_of_label][:, child.block_of_label]
            if child.category_names:
                slopes *= _match_labels(parent, child, child.category_names)
            for owner, share in _sweep_margins(layouts, parent_index, slopes):
                if owner == INTERCEPT:
                    constants[child.labels] += share[0]
                else:
                    blocks.append((layouts[owner].labels.start, child.labels.start, share))
    matrix = sparse.eye_array(label_count, format="csr")
    if blocks:
        matrix += encoding.assemble_sparse_matrix(blocks, matrix.shape)
    return Uncentring(matrix, constants)


def _sweep_margins(
    layouts: dict[int, _TermLayout], term: int, slopes: Array
) -> Iterator[tuple[int, Array]]:
    """Yield (term, slopes) pairs with the same fitted values, that sum to zero within margins.

    The marginal means of ``slopes``, (labels of ``term``, any), move to the margins' owners.
    """
    layout = layouts[term]
    if not layout.margins:
        yield term, slopes
        return
    indicators = [_match_labels(layout, layouts[t], names) for names, t in layout.margins.items()]
    regressors = np.hstack(indicators, dtype=float)
    effects = np.linalg.lstsq(regressors, slopes, PROJECTION_TOLERANCE)[0]
    residuals = slopes - regressors @ effects
    for values in (effects, residuals):
        values[np.abs(values) <= PROJECTION_TOLERANCE * np.abs(slopes).max(axis=0)] = 0
    yield term, residuals
    for names, owner in layout.margins.items():
        # Least squares divides a cell's effect among the owner's labels in it. Each needs it all.
        same_cell = _match_labels(layouts[owner], layouts[owner], names)
        owner_effects, effects = np.split(effects, [len(same_cell)])
        yield from _sweep_margins(layouts, owner, same_cell @ owner_effects)


def _match_labels(left: _TermLayout, right: _TermLayout, names: Iterable[str]) -> Array:
    """Return whether labels agree in all the variables ``names``: (left labels, right labels)."""
    mask = np.ones((len(left.block_of_label), len(right.block_of_label)), dtype=bool)
    for name in names:
        mask &= left.indexes[name][:, None] == right.indexes[name]
    return mask
