"""Results pickle as plain state, under keys that do not depend on attribute names."""

import copy
import dataclasses
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from stored import record, record_edge_cases
from stored.assertions import assert_outputs_equal, assert_plain_state
from support import REPOSITORY_ROOT

import mathlib as ml
from mathlib import state
from mathlib.core.summary import Table
from mathlib.estimators import RidgeRegressor, SpikeSlabRegressor
from mathlib.io import registry

X = record.X
Y = record.Y


@pytest.fixture(scope="module")
def new_results():
    with pytest.warns(UserWarning, match="Constant"):
        return dict(record.fit_results())


@pytest.mark.slow
def test_pickle_round_trips_result_without_caches(new_results, write_file):
    for name, result in new_results.items():
        data = pickle.dumps(result)
        expected = record.extract_outputs(name, result)
        assert len(pickle.dumps(result)) == len(data), name
        names = assert_plain_state(result)
        assert not [each for each in names if each.startswith(("pandas", "scipy", "formulaic"))]
        for restored in (pickle.loads(data), ml.load(write_file(data)), copy.deepcopy(result)):
            assert type(restored) is type(result)
            assert_outputs_equal(record.extract_outputs(name, restored), expected, tolerance=0)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickle_round_trips_priors_tables_and_unfitted_estimators(protocol, write_file):
    table = ml.ridge(X, Y).summary()
    table.attrs["note"] = "cement"
    objects = [record_edge_cases.PRIORS, table, SpikeSlabRegressor(ml.HyperG(4), always=["x1"])]
    assert_plain_state(objects)
    for priors, restored, model in (
        ml.load(write_file(pickle.dumps(objects, protocol))),
        copy.deepcopy(objects),
    ):
        assert priors == record_edge_cases.PRIORS
        pd.testing.assert_frame_equal(restored, table, check_frame_type=True)
        assert type(restored) is Table
        assert restored.attrs == table.attrs
        assert model.get_params() == objects[2].get_params()


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, 8, 2, name="row"),
        pd.Index([3, 1, 2]),
        pd.Index(["a", None, "c"], name="id"),
        pd.Index(["a", None, "c"], dtype="string"),
        pd.Index(["a", 1, (2, 3)]),
        pd.date_range("2020", periods=3, tz="UTC"),
        pd.MultiIndex.from_product([["a"], [1, 2, 3]]),
        pd.interval_range(0, 3),
    ],
)
def test_pickle_preserves_row_index(index):
    fit = ml.ridge(pd.DataFrame({"x": [1, 2, 4]}, index), [1, 3, 4])
    restored = pickle.loads(pickle.dumps(fit))
    pd.testing.assert_index_equal(restored._design.rows.index, index, exact=True)


@pytest.mark.slow
def test_pickle_of_estimator_loads_in_new_process(write_file):
    path = write_file(pickle.dumps(RidgeRegressor(k=2).fit(X, Y)))
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).result_.k)"
    run = subprocess.run([sys.executable, "-c", code, path], capture_output=True, check=True)
    assert float(run.stdout) == 2


def test_estimator_supports_joblib_and_version_warning(write_file, monkeypatch):
    model = make_pipeline(StandardScaler(), RidgeRegressor()).fit(X, Y)
    path = write_file(b"")
    joblib.dump(model, path)
    np.testing.assert_array_equal(joblib.load(path).predict(X), model.predict(X))
    with pytest.raises(ValueError, match=r"my fit.*joblib\.load"):
        ml.load(path)

    path = write_file(pickle.dumps(model))
    monkeypatch.setattr(sklearn.base, "__version__", "99")
    with pytest.warns(InconsistentVersionWarning):
        ml.load(path)


@dataclasses.dataclass(frozen=True)
class CustomGPrior(ml.GPrior):
    note: str = ""


def test_pickle_preserves_subclass(write_file):
    assert ml.load(write_file(pickle.dumps(CustomGPrior(3, "mine")))) == CustomGPrior(3, "mine")


def test_registry_maps_every_field():
    for kind, (cls, attributes, _) in registry.STORED_TYPES.items():
        if dataclasses.is_dataclass(cls):
            field_names = {field.name for field in dataclasses.fields(cls)}
            assert set(attributes.values()) == field_names, kind


def test_registry_keys_match_recorded_files_of_current_format(monkeypatch):
    """If this fails, restore the key, or increment FORMAT and add a migration."""
    recorded_keys = {}

    def record_keys(version, kind, fields):
        recorded_keys[kind] = set(fields)
        return state.restore(version, kind, fields)

    monkeypatch.setattr(ml, "_restore", record_keys)
    for file in REPOSITORY_ROOT.glob(f"tests/stored/format-{state.FORMAT}/**/*.pickle"):
        ml.load(file)
    assert recorded_keys
    for kind, keys in recorded_keys.items():
        assert set(registry.STORED_TYPES[kind].attributes) == keys, kind


def test_file_loads_after_class_and_attribute_are_renamed(monkeypatch):
    data = pickle.dumps(ml.HyperG(a=4))
    renamed_class = dataclasses.make_dataclass("RenamedPrior", ["shape"])
    stored_type = registry.StoredType(renamed_class, {"a": "shape"}, {})
    monkeypatch.setitem(registry.STORED_TYPES, "hyper-g", stored_type)
    assert pickle.loads(data) == renamed_class(shape=4)
