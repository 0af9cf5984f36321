"""Load a pickle, or raise an error that names the cause and a remedy."""

import os
import pickle
import re
from pathlib import Path
from typing import Any

from mathlib.exceptions import FormatError
lazy from mathlib.io.migrations import FORMAT_1_CLASSES, MOVED_MODULES

# The leading bytes of each container that joblib.dump or pandas.to_pickle can write.
CONTAINER_SIGNATURES = {
    "bzip2": rb"BZh[1-9]",
    "gzip": rb"\x1f\x8b",
    "lz4": rb"\x04\x22\x4d\x18",
    "lzma": rb"\x5d\x00\x00",
    "tar": rb"[^\x80].{256}ustar\x00",
    "xz": rb"\xfd7zXZ",
    "zip": rb"PK\x03\x04",
    "zlib": rb"\x78[\x01\x5e\x9c\xda]",
    "zstd": rb"\x28\xb5\x2f\xfd",
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a pickle that this release of ``mathlib`` made, or any earlier one.

    It may hold a result, a prior, a table or an estimator, alone or inside other objects, such as
    a list or a pipeline. A result gives the numbers that it gave when it was saved.

    .. warning:: Opening a pickle can run any code. Load only files from a source that you trust.

    Parameters
    ----------
    path
        A file written by ``pickle.dump``.

    Raises
    ------
    ValueError
        If the file is damaged, is compressed, is not a pickle, or comes from a newer ``mathlib``.
    ImportError
        If it holds an object of a package that is not installed.

    Examples
    --------
    >>> import pickle, tempfile
    >>> from pathlib import Path
    >>> import mathlib as ml
    >>> fit = ml.ridge("y ~ .", ml.datasets.load("hald"), k=1)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "fit.pickle")
    ...     _ = path.write_bytes(pickle.dumps(fit))
    ...     loaded = ml.load(path)
    >>> loaded.coef.round(2).tolist()
    [1.13, 0.29, -0.26, -0.35]
    """
    with Path(path).open("rb") as file:
        header = file.peek()
        if not header:
            raise ValueError(f"Cannot load {path}: it is empty. Save the result again.")
        for container, signature in CONTAINER_SIGNATURES.items():
            if re.match(signature, header, re.DOTALL):
                raise ValueError(
                    f"Cannot load {path}. Expected an uncompressed pickle, from pickle.dump; found "
                    f"{container} data. Use joblib.load if joblib.dump wrote it, or "
                    "pandas.read_pickle if to_pickle did."
                )
        try:
            return _Unpickler(file).load()
        except FormatError as error:
            raise ValueError(f"Cannot load {path}. {error}") from None
        except ImportError as error:
            raise ImportError(
                f"Cannot load {path}, which needs a package that is missing here: {error}",
                name=error.name,
            ) from error
        except Warning, OSError, MemoryError:
            raise
        except Exception as error:  # damaged bytes can fail in any way
            raise ValueError(
                f"Cannot load {path}: it is cut short, damaged, or not a pickle ({error}). "
                "Copy it again, or save the result again with pickle.dump."
            ) from error


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if not all(part.isidentifier() for part in name.split(".")):
            # To pickle, any text that starts with "c" or "i" asks for an import.
            raise pickle.UnpicklingError(f"{path!r} is not the name of a class")
        if module == "joblib.numpy_pickle":
            raise FormatError(
                "It was written by joblib.dump, so use joblib.load. If mathlib 0.1.0 made it, do "
                "that under 0.1.0, and save it again with pickle.dump."
            )
        if module.startswith("mathlib."):
            submodule = module.removeprefix("mathlib.")
            if cls := FORMAT_1_CLASSES.get(f"{submodule}.{name}"):
                return cls
            module = MOVED_MODULES.get(submodule, module)
        return super().find_class(module, name)
