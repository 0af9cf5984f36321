"""Represent the numeric variables of a formula as polynomials, such as 2(x − 1)²z.

A *source* is an expression that is not expanded further, such as ``x``, ``log(x)`` or
``bs(x, df=4)``. Coefficients are rational, so that comparing polynomials needs no tolerance.
"""

import ast
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from mathlib._typing import Array
from mathlib.formula.expressions import uses_columns
from mathlib.formula.transforms import RESCALING_FUNCTIONS, Variable, build_namespace, sums_to_one

type Symbol = tuple[str, int]  # the name of a source, and the index of one of its columns
type Monomial = tuple[Symbol, ...]  # sorted, with repeats for powers; () is the constant
type Polynomial = dict[Monomial, Fraction | int]  # without zero coefficients
type Substitution = dict[Symbol, Polynomial]
type Vector = dict[Any, Fraction | int]  # sparse, with any keys
type FloatPolynomial = tuple[tuple[Monomial, float], ...]

# A higher power is a source of its own, because its expansion would lose every digit.
MAX_DEGREE = 20
# Enough for a product of 13 centred variables. Each further one doubles the time.
MAX_MONOMIALS = 10_000
# The relative error up to which a basis reproduces a power. Rounding stays far below it, and a
# spline with linear constraints, which only approximates the power, far above.
IDENTITY_TOLERANCE = 1e-8

IDENTITY_FUNCTIONS = {"I", "C", "__number"}
OPERATOR_BY_FUNCTION: dict[str, type[ast.operator]] = {
    "add": ast.Add,
    **dict.fromkeys(["sub", "subtract"], ast.Sub),
    **dict.fromkeys(["mul", "multiply"], ast.Mult),
    **dict.fromkeys(["div", "divide", "truediv", "true_divide"], ast.Div),
    **dict.fromkeys(["pow", "power", "float_power"], ast.Pow),
}


class ExpansionError(ArithmeticError):
    """An expression has no polynomial of manageable size with finite coefficients."""


class PolynomialParser:
    """Convert variables, whose ``state`` has been fitted, to polynomials in shared sources.

    ``expand_sums`` expands a non-linear sum such as ``x**2 + z**2``. A linear sum is always a
    source, because expanding ``(end - start)**2`` could lose every digit to cancellation.
    """

    def __init__(self, expand_sums: bool = True) -> None:
        self.expand_sums = expand_sums
        self.sources: dict[str, Variable] = {}  # the variable that computes each source
        self.sums: Substitution = {}  # each source that is a sum, in the other sources

    def parse_variable(self, variable: Variable, column_count: int = 1) -> list[Polynomial]:
        """Return a polynomial for each of the ``column_count`` columns of ``variable``."""
        if variable.code and column_count == 1:
            return [self._parse_node(ast.parse(variable.code, mode="eval").body, variable)]
        argument, state = self._parse_basis_argument(variable)
        if state.get("raw") and column_count <= MAX_DEGREE:
            with suppress(ExpansionError):
                return [multiply_polynomials([argument] * (i + 1)) for i in range(column_count)]
        self.sources[variable.name] = variable
        return [{((variable.name, i),): 1} for i in range(column_count)]

    def expand_linear_sums(self, polynomial: Polynomial) -> Polynomial:
        """Replace each source that is a sum by its summands."""
        return substitute_symbols(polynomial, self.sums) if self.sums else polynomial

    def find_basis_identities(
        self, variable: Variable, get_values: Callable[[Variable], Array]
    ) -> list[Polynomial]:
        """Return polynomials that are zero because ``variable`` is a basis that spans powers.

        For ``poly(x, 2)`` they are x and x², standardised, minus their regressions on the basis.
        ``get_values`` returns a variable's training values, (columns, rows).
        """
        basis = get_values(variable)
        monomials: list[Monomial] = [(), *(((variable.name, i),) for i in range(len(basis)))]
        identities: list[Polynomial] = []
        if len(basis) > 1 and sums_to_one(basis.T):
            identities.append({monomial: 1 if monomial else -1 for monomial in monomials})
        argument, state = self._parse_basis_argument(variable)
        if not argument or state.get("raw") or not np.isfinite(basis).all():
            return identities

        sources = {name: get_values(self.sources[name]) for name in list_sources([argument])}
        x = evaluate_polynomial(convert_to_floats(argument), sources)
        mean, sd = x.mean(), x.std()
        centred = self.expand_linear_sums(add_multiple(argument, {(): -convert_to_rational(mean)}))
        standardized = add_multiple({}, centred, 1 / convert_to_rational(sd))
        powers = ((x - mean) / sd)[:, None] ** np.arange(1, min(state["degree"], MAX_DEGREE) + 1)
        regressors = np.vstack([np.ones(len(x)), basis]).T
        slopes = np.linalg.lstsq(regressors, powers)[0]
        errors = np.abs(regressors @ slopes - powers).max(axis=0) / np.abs(powers).max(axis=0)
        for i in np.flatnonzero(errors < IDENTITY_TOLERANCE).tolist():
            power = multiply_polynomials([standardized] * (i + 1))
            fitted = zip(monomials, map(convert_to_rational, slopes[:, i]), strict=True)
            identities.append(add_multiple(power, dict(fitted), -1))
        return identities

    def _parse_basis_argument(self, variable: Variable) -> tuple[Polynomial, dict[str, Any]]:
        """Return the x of a basis such as ``bs(x, df=4)`` and the call's state; else two ``{}``."""
        state = variable.state.get(variable.code, {})
        if "degree" in state:
            match ast.parse(variable.code, mode="eval").body:
                case ast.Call(args=[argument, *_]):
                    return self._parse_node(argument, variable), state
        return {}, {}

    def _parse_node(self, node: ast.expr, variable: Variable) -> Polynomial:
        """Return the polynomial of ``node``, which is part of ``variable.code``."""
        polynomial = None
        with suppress(ExpansionError):
            match node:
                case ast.UnaryOp(ast.UAdd(), operand):
                    polynomial = self._parse_node(operand, variable)
                case ast.UnaryOp(ast.USub(), operand):
                    polynomial = add_multiple({}, self._parse_node(operand, variable), -1)
                case ast.BinOp():
                    polynomial = self._parse_operation(node, node, variable)
                case ast.Call():
                    polynomial = self._parse_call(node, variable)
        return {(self._add_source(node, variable),): 1} if polynomial is None else polynomial

    def _parse_call(self, call: ast.Call, variable: Variable) -> Polynomial | None:
        """Return the polynomial of a function or method call, or None if it is not arithmetic."""
        if isinstance(call.func, ast.Attribute) and uses_columns(call.func):
            name, arguments = call.func.attr, [call.func.value, *call.args]
        else:
            name, arguments = ast.unparse(call.func).removeprefix("np."), call.args
        match name, arguments:
            case _, [operand, *_] if name in IDENTITY_FUNCTIONS:
                return self._parse_node(operand, variable)
            case _, [operand, *_] if name in RESCALING_FUNCTIONS:
                state = variable.state.get(ast.unparse(call), {})
                if any(map(np.ndim, state.values())):  # the operand has several columns
                    return None
                centre = convert_to_rational(state.get("center") or 0)
                centred = add_multiple(self._parse_node(operand, variable), {(): centre}, -1)
                return add_multiple({}, centred, 1 / convert_to_rational(state.get("scale") or 1))
            case "negative", [operand]:
                return add_multiple({}, self._parse_node(operand, variable), -1)
            case "square", [operand]:
                return multiply_polynomials([self._parse_node(operand, variable)] * 2)
            case _, [left, right] if name in OPERATOR_BY_FUNCTION and not call.keywords:
                operation = ast.BinOp(left, OPERATOR_BY_FUNCTION[name](), right)
                return self._parse_operation(call, operation, variable)
        return None

    def _parse_operation(
        self, node: ast.expr, operation: ast.BinOp, variable: Variable
    ) -> Polynomial | None:
        """Return the polynomial of ``node``, which is equivalent to ``operation``, or None."""
        left, right = operation.left, operation.right
        left_number, right_number = _evaluate_number(left), _evaluate_number(right)
        first: Polynomial
        second: Polynomial
        first = self._parse_node(left, variable) if left_number is None else {(): left_number}
        second = self._parse_node(right, variable) if right_number is None else {(): right_number}
        match operation.op:
            case ast.Mult():
                return multiply_polynomials([first, second])
            case ast.Div() if right_number:
                return add_multiple({}, first, 1 / right_number)
            case ast.Pow() if right_number and right_number.is_integer():
                if 1 <= right_number * get_degree(first) <= MAX_DEGREE:
                    return multiply_polynomials([first] * int(right_number))
            case ast.Add() | ast.Sub():
                total = add_multiple({}, first)
                add_multiple(total, second, 1 if isinstance(operation.op, ast.Add) else -1)
                has_number = left_number is not None or right_number is not None
                if has_number or (self.expand_sums and get_degree(total) > 1):
                    return total
                symbol = self._add_source(node, variable)
                self.sums[symbol] = self.expand_linear_sums(total)
                return {(symbol,): 1}
        return None

    def _add_source(self, node: ast.expr, variable: Variable) -> Symbol:
        """Register ``node``, which is part of ``variable.code``, as a source of one column."""
        code = ast.unparse(node)
        # Equal expressions need equal names, whatever their aliases, and np.log is log.
        pattern = r"\b__(\d+)|\bnp\."
        name = re.sub(pattern, lambda m: variable.columns[int(m[1])] if m[1] else "", code)
        # Reusing a whole variable lets a cache evaluate it only once.
        is_whole_variable = variable.code in (code, f"I({code})")
        source = variable if is_whole_variable else replace(variable, name=name, code=code)
        self.sources.setdefault(name, source)
        return name, 0


class Span:
    """The span of ``polynomials``, by exact Gaussian elimination. Each of ``identities`` is 0."""

    def __init__(self, polynomials: dict[Any, Polynomial], identities: list[Polynomial]) -> None:
        # The echelon form. By greatest monomial: a polynomial, and the combination that equals it.
        self._rows: dict[Monomial, tuple[Polynomial, Vector]] = {}
        for key, polynomial in polynomials.items():
            self._add_row(polynomial, {key: 1})
        for identity in identities:
            self._add_row(identity, {})

    def reduce_polynomial(self, polynomial: Polynomial) -> tuple[Polynomial, Vector]:
        """Split ``polynomial`` into a remainder, empty if it is spanned, and multiples by key."""
        remainder = dict(polynomial)
        combination: Vector = {}
        while remainder and (pivot := max(remainder)) in self._rows:
            row, row_combination = self._rows[pivot]
            multiplier = remainder[pivot]
            if row[pivot] != 1:
                multiplier = Fraction(multiplier, row[pivot])
            add_multiple(remainder, row, -multiplier)
            add_multiple(combination, row_combination, multiplier)
        return remainder, combination

    def _add_row(self, polynomial: Polynomial, combination: Vector) -> None:
        remainder, spanned_part = self.reduce_polynomial(polynomial)
        if remainder:
            self._rows[max(remainder)] = remainder, add_multiple(combination, spanned_part, -1)


def convert_to_rational(number: Any) -> Fraction:
    """Return the shortest decimal that rounds to ``number``, so that 3 * 0.1 equals 0.3."""
    if not math.isfinite(number):
        raise ExpansionError(f"A polynomial coefficient must be finite; found {number}.")
    return Fraction(str(float(number)))


def get_degree(polynomial: Polynomial) -> int:
    return max(map(len, polynomial), default=0)


def add_multiple(total: Vector, addend: Vector, multiplier: Fraction | int = 1) -> Vector:
    """Add ``multiplier * addend`` to the sparse vector ``total`` in place, and return ``total``."""
    for key, coefficient in addend.items():
        # Skipping trivial operations matters, because each one on a Fraction takes microseconds.
        if coefficient == 1:
            value = multiplier
        else:
            value = coefficient if multiplier == 1 else multiplier * coefficient
        total[key] = total[key] + value if key in total else value
        if not total[key]:
            del total[key]
    return total


def multiply_polynomials(factors: Iterable[Polynomial]) -> Polynomial:
    """Return the product of ``factors``. Raise ``ExpansionError`` past ``MAX_MONOMIALS``."""
    product: Polynomial = {(): 1}
    for factor in factors:
        if len(product) * len(factor) > MAX_MONOMIALS:
            raise ExpansionError(f"The product has more than {MAX_MONOMIALS} monomials.")
        previous, product = product, {}
        for symbols, coefficient in factor.items():
            shifted = {tuple(sorted(key + symbols)): value for key, value in previous.items()}
            add_multiple(product, shifted, coefficient)
    return product


def substitute_symbols(polynomial: Polynomial, replacements: Substitution) -> Polynomial:
    """Return ``polynomial`` with each symbol in ``replacements`` replaced by its polynomial."""
    result: Polynomial = {}
    for monomial, coefficient in polynomial.items():
        factors = (replacements.get(symbol, {(symbol,): 1}) for symbol in monomial)
        add_multiple(result, multiply_polynomials(factors), coefficient)
    return result


def drop_lower_monomials(polynomial: Polynomial, sources: frozenset[str]) -> Polynomial:
    """Keep the monomials whose coefficients no shift of ``sources`` changes: x² of (x − 1)²."""
    lower_monomials: set[Monomial] = set()
    for monomial in polynomial:
        shifts: Substitution = {s: {(s,): 1, (): 1} for s in monomial if s[0] in sources}
        lower_monomials |= substitute_symbols({monomial: 1}, shifts).keys() - {monomial}
    return {key: value for key, value in polynomial.items() if key not in lower_monomials}


def list_sources(polynomials: list[Polynomial]) -> frozenset[str]:
    return frozenset(name for p in polynomials for monomial in p for name, _ in monomial)


def convert_to_floats(polynomial: Polynomial) -> FloatPolynomial:
    return tuple((monomial, float(coefficient)) for monomial, coefficient in polynomial.items())


def evaluate_polynomial(polynomial: FloatPolynomial, sources: dict[str, Array]) -> Any:
    """Return the value in each row, (rows,). Each array in ``sources`` is (columns, rows)."""
    return sum(
        math.prod((sources[name][column] for name, column in monomial), start=coefficient)
        for monomial, coefficient in polynomial
    )


def _evaluate_number(node: ast.expr) -> Fraction | None:
    """Return the value of a constant ``node``, which must be a number; None if it uses a column."""
    if uses_columns(node):
        return None
    value = eval(ast.unparse(node), dict(build_namespace()))
    if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
        raise ExpansionError(f"A polynomial coefficient must be a number; found {value!r}.")
    return convert_to_rational(value)
