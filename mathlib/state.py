"""Pickle results as plain, versioned state, so that a file outlives changes to the classes.

A registered class pickles as the call ``mathlib._restore(FORMAT, kind, state)``, without its
caches. ``mathlib.io.registry`` defines the kinds and their keys.
"""

import copyreg
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from mathlib.exceptions import FormatError
from mathlib.io.registry import FORMAT, STORED_TYPES, build_instance, get_state, register
lazy from mathlib.io import migrations


def stored[T](kind: str) -> Callable[[type[T]], type[T]]:
    """Return a decorator that makes a class pickle as ``kind``, with its field names as keys.

    A class that is not a dataclass is constructed without arguments, and then receives the
    result of its own ``__getstate__``. Subclasses are not affected.
    """

    def decorate(cls: type[T]) -> type[T]:
        fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        register(kind, cls, " ".join(field.name for field in fields))
        _install_reducer(kind)
        return cls

    return decorate


def restore(version: int, kind: str, state: dict[str, Any]) -> Any:
    """Construct the object of ``kind`` whose ``state`` was stored in format ``version``."""
    if version > FORMAT:
        raise FormatError(
            f"This result is in format {version}, from a newer mathlib than this one, which reads "
            f"up to format {FORMAT}. Upgrade mathlib."
        )
    if version < FORMAT:
        return migrations.restore_record(migrations.Record(version, kind, state))
    return build_instance(kind, state)


# Every pickle refers to the function by this name, which must never change.
restore.__module__ = "mathlib"
restore.__qualname__ = "_restore"


def _reduce_instance(kind: str, instance: Any) -> tuple[Any, ...]:
    native_state = None if dataclasses.is_dataclass(instance) else instance.__getstate__()
    return restore, (FORMAT, kind, get_state(kind, instance)), native_state


def _install_reducer(kind: str) -> None:
    copyreg.pickle(STORED_TYPES[kind].cls, partial(_reduce_instance, kind))


for _kind in STORED_TYPES:
    _install_reducer(_kind)
