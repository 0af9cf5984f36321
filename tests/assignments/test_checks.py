"""Run the assignments' test cells in this process, on wrong, delegated and correct answers."""

import inspect
import re
from functools import cache

import matplotlib
import nbformat
import pytest
from answers import alternatives
from answers.mistakes import MISTAKES
from scipy import linalg
from support import REPOSITORY_ROOT

pytestmark = pytest.mark.slow  # every test executes a notebook's cells

COURSE_ROOT = REPOSITORY_ROOT / "assignments"
QUESTIONS = [(name, question) for name in MISTAKES for question in MISTAKES[name]]
# The text of these questions allows `mathlib`.
LIBRARY_ALLOWED = {"forward", *MISTAKES["analysis"]}
TEST_CELL_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    KeyError,
    TypeError,
    ValueError,
    Warning,
)

# Numerically correct bodies of `fit_ridge` that delegate to a library, each with its package.
DELEGATED_ANSWERS = {
    "ml": ("mathlib", "fit = ml.ridge(raw, y, k=k); return fit.intercept, fit.coef"),
    "import alias": (
        "mathlib",
        "from mathlib import ridge as solve; fit = solve(raw, y, k=k)\n"
        "    return fit.intercept, fit.coef",
    ),
    "suppressed exception": (
        "mathlib",
        "try: fit = ml.ridge(raw, y, k=k)\n    except BaseException: pass\n"
        "    return fit.intercept, fit.coef",
    ),
    "scikit-learn": (
        "sklearn",
        "from sklearn import linear_model as lm; s = raw.std(0, ddof=1)\n"
        "    fit = lm.Ridge(k).fit(raw / s, y); return fit.intercept_, fit.coef_ / s",
    ),
    "statsmodels": (
        "statsmodels",
        "from statsmodels.regression.linear_model import OLS as Fit\n"
        "    penalty = np.r_[0, k * raw.var(0, ddof=1)] / len(y)\n"
        "    fit = Fit(y, np.c_[np.ones(len(y)), raw]).fit_regularized(alpha=penalty, L1_wt=0)\n"
        "    return fit.params[0], fit.params[1:]",
    ),
}


@pytest.fixture(autouse=True)
def notebook_environment(monkeypatch):
    monkeypatch.syspath_prepend(COURSE_ROOT)
    with matplotlib.rc_context():  # each notebook's first cell sets a style
        yield


@cache
def read_code_cells(name):
    notebook = nbformat.read(COURSE_ROOT / "source" / name / f"{name}.ipynb", as_version=4)
    return {cell.id: cell for cell in notebook.cells if cell.cell_type == "code"}


def execute_until_test(name, question, answer):
    """Return the namespace just before ``question``'s test, with ``answer`` as its solution."""
    namespace = {}
    for cell in read_code_cells(name).values():
        if cell.id == f"{question}-visible":
            return namespace
        if not cell.metadata.nbgrader.grade:
            exec(answer if cell.id == question else cell.source, namespace)


def run_test_cell(name, question, visibility, namespace):
    exec(read_code_cells(name)[f"{question}-{visibility}"].source, namespace)


def get_model_answer(name, question):
    return read_code_cells(name)[question].source


def get_function_name(name, question):
    return re.match(r"def (\w+)", get_model_answer(name, question))[1]


@pytest.mark.parametrize("name", sorted(path.name for path in (COURSE_ROOT / "source").iterdir()))
def test_mistakes_cover_every_autograded_question(name):
    questions = [
        cell.removesuffix("-visible") for cell in read_code_cells(name) if "-visible" in cell
    ]
    assert list(MISTAKES[name]) == questions


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:The inplace keyword")
@pytest.mark.parametrize(
    ("name", "question", "old", "new", "expected_message"),
    [(name, question, *case) for name, question in QUESTIONS for case in MISTAKES[name][question]],
)
def test_mistake_is_diagnosed_and_fails_hidden_test(name, question, old, new, expected_message):
    assert old in get_model_answer(name, question)
    namespace = execute_until_test(
        name, question, get_model_answer(name, question).replace(old, new)
    )
    with pytest.raises((AssertionError, ValueError), match=expected_message):
        run_test_cell(name, question, "visible", namespace)
    # An answer that only modifies its argument returns correct values, and passes the hidden test.
    if expected_message != "changes an argument":
        with pytest.raises(TEST_CELL_ERRORS):
            run_test_cell(name, question, "hidden", namespace)


@pytest.mark.parametrize(("name", "question"), QUESTIONS)
def test_alternative_answer_passes_both_tests(name, question):
    alternative = inspect.getsource(getattr(alternatives, get_function_name(name, question)))
    namespace = execute_until_test(
        name, question, f"{get_model_answer(name, question)}\n{alternative}"
    )
    namespace["linalg"] = linalg
    run_test_cell(name, question, "visible", namespace)
    run_test_cell(name, question, "hidden", namespace)


@pytest.mark.parametrize("visibility", ["visible", "hidden"])
@pytest.mark.parametrize(("library", "body"), DELEGATED_ANSWERS.values(), ids=DELEGATED_ANSWERS)
def test_own_work_rejects_delegated_answer_and_names_library(library, body, visibility):
    namespace = execute_until_test("ridge", "fit", f"def fit_ridge(raw, y, k):\n    {body}")
    arguments = namespace["toy_raw"], namespace["toy_y"], 2.5
    _, slopes = namespace["fit_ridge"](*arguments)
    assert list(slopes) == pytest.approx(alternatives.fit_ridge(*arguments)[1])
    with pytest.raises(AssertionError, match=f"calls {library}, so it earns no marks"):
        run_test_cell("ridge", "fit", visibility, namespace)


@pytest.mark.parametrize(
    ("name", "question"),
    [(name, question) for name, question in QUESTIONS if question not in LIBRARY_ALLOWED],
)
def test_own_work_guards_every_numpy_question(name, question):
    namespace = execute_until_test(name, question, get_model_answer(name, question))
    function_name = get_function_name(name, question)
    model_function = namespace[function_name]

    def call_mathlib_then_answer(*arguments):
        namespace["ml"].InverseGamma(1, 1)
        return model_function(*arguments)

    namespace[function_name] = call_mathlib_then_answer
    for visibility in ["visible", "hidden"]:
        with pytest.raises(AssertionError, match="calls mathlib"):
            run_test_cell(name, question, visibility, namespace)


def test_own_work_allows_library_call_outside_answer_function():
    answer = get_model_answer("ridge", "fit") + "\nml.ridge(past_raw, past_jobs, k=1)"
    namespace = execute_until_test("ridge", "fit", answer)
    run_test_cell("ridge", "fit", "visible", namespace)
    run_test_cell("ridge", "fit", "hidden", namespace)
