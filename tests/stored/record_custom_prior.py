"""The results in ``format-2/custom-prior``, whose priors are defined outside ``mathlib``.

Release 0.2.0 wrote them with ``python tests/stored/record_custom_prior.py DIRECTORY``, and the
example of ``docs/adding-a-prior.md`` saved as ``DIRECTORY/normal_slab.py``.
"""

import json
import pickle
import sys
from importlib import import_module
from pathlib import Path

import mathlib as ml

if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    sys.path.insert(0, str(output_directory))
    prior = import_module("normal_slab").NormalPrior()
    cement = ml.datasets.load("hald")
    summaries = {}
    for method in ("exact", "mcmc"):
        fit = ml.spike_slab("y ~ .", cement, prior=prior, method=method, tolerance=0.05, rng=0)
        summaries[method] = fit.summary().to_numpy().tolist()
        (output_directory / f"{method}.pickle").write_bytes(pickle.dumps(fit))
    (output_directory / "numbers.json").write_text(json.dumps(summaries) + "\n", encoding="utf-8")
