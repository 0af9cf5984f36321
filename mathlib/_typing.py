"""Type aliases that every layer uses."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]
Seed = int | np.random.Generator | None
# One value for all terms, one for each term in order, or values by term name.
type PerTermSetting = float | Sequence[float] | Array | Mapping[Any, float] | pd.Series
