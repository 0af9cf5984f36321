"""Time a new process: ``python -m benchmarks.start_up``."""

import os
import subprocess
import sys
import tempfile

from benchmarks.timing import print_table, select_size

PEER_CODE = "import statsmodels.formula.api"
FORMULA_CODE = """
import mathlib as ml
ml.ridge("body_mass_g ~ species + bill_length_mm", ml.datasets.load("penguins").dropna())
"""
SAMPLER_CODE = """
import mathlib as ml
ml.spike_slab("y ~ .", ml.datasets.load("hald"), method="mcmc", rng=0)
"""


def time_process(code: str, repeats: int = 5, **environment_overrides: str) -> float:
    """Return the minimum CPU time of a process that runs ``code``."""
    command = [sys.executable, "-c", f"{code}\nimport time; print(time.process_time())"]
    env = os.environ | {"OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1"} | environment_overrides
    runs = range(select_size(repeats, tiny=1))
    return min(float(subprocess.check_output(command, env=env)) for _ in runs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache_directory:
        # An empty cache forces compilation, which is too slow for --tiny.
        cache = select_size({"NUMBA_CACHE_DIR": cache_directory}, tiny={})
        times = {
            f"`{PEER_CODE}`": time_process(PEER_CODE),
            "Import `mathlib` and fit a formula": time_process(FORMULA_CODE),
            "Import and sample, the first time ever": time_process(SAMPLER_CODE, 1, **cache),
            "Import and sample, afterwards": time_process(SAMPLER_CODE, **cache),
        }
    print_table(["A new process", "CPU time"], [(name, f"{t:.2f} s") for name, t in times.items()])
