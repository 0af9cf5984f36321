"""Run a peer in R. The packages are on conda-forge: r-bms, r-boomspikeslab, r-rjags and jags."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

NOT_INSTALLED = "not installed"  # replaces a peer's figure in a table
MISSING_PACKAGE_STATUS = 77  # an exit status that R does not use itself
SCRIPT_TEMPLATE = """
d <- read.csv("data.csv")
cpu_seconds <- function(call) sum(system.time(call)[c("user.self", "sys.self")])
result <- tryCatch(as.matrix({{
{code}
}}), packageNotFoundError = function(error) quit(status = {missing_package_status}))
write.table(format(result, digits = 17), "result.txt", quote = FALSE,
            row.names = FALSE, col.names = FALSE)
"""


def run_r(code: str, table: pd.DataFrame) -> np.ndarray | None:
    """Return the vector or matrix that ``code`` ends with, computed on one thread.

    The code sees the table as ``d``, and can time a call with ``cpu_seconds(fit <- ...)``.
    The result is None if R, or a package that the code loads, is not installed.
    """
    rscript = shutil.which("Rscript")
    if rscript is None:
        return None
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        table.to_csv(directory / "data.csv", index=False)
        script = SCRIPT_TEMPLATE.format(code=code, missing_package_status=MISSING_PACKAGE_STATUS)
        (directory / "peer.R").write_text(script, encoding="utf-8")
        command = [rscript, "--vanilla", "peer.R"]
        process = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True
        )
        if process.returncode == MISSING_PACKAGE_STATUS:
            return None
        if process.returncode:
            raise SystemExit(f"R failed:\n{process.stderr}")
        return np.loadtxt(directory / "result.txt")
