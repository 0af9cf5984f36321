"""Chunks, threads and progress bars for long computations."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager

lazy from tqdm import tqdm

from mathlib._typing import Array

# An array of this many floats stays in the CPU cache. With fewer, NumPy's call overhead dominates.
CACHE_CELLS = 2**16
# Limits on a chunk from split_rows. Larger chunks take more memory, and smaller ones more calls.
MAX_CHUNK_CELLS = 2**20
MAX_CHUNK_ROWS = 512
MAX_THREADS = 4  # MCMC has four chains, and enumeration is limited by memory bandwidth
POLL_INTERVAL_SECONDS = 0.1  # the longest delay before a pending KeyboardInterrupt is raised
PROGRESS_DELAY_SECONDS = 5  # a shorter computation shows no progress bar


def iter_slices(count: int, size: int) -> Iterator[slice]:
    """Yield consecutive slices of ``size`` items that cover ``range(count)``."""
    return (slice(start, start + size) for start in range(0, count, size))


def split_rows(rows: Array, cells_per_row: int) -> Iterator[Array]:
    """Yield chunks of a dense or sparse matrix, to bound the memory of a computation on its rows.

    ``cells_per_row`` is the number of floats that the computation allocates for each row.
    """
    size = min(MAX_CHUNK_CELLS // cells_per_row + 1, MAX_CHUNK_ROWS)
    if rows.shape[0] <= size:
        return iter([rows])  # slicing a sparse matrix is slow
    return (rows[chunk] for chunk in iter_slices(rows.shape[0], size))


def map_in_threads[T](function: Callable[[int], T], items: Sequence[int]) -> list[T]:
    """Return ``function(item)`` for each item, on a thread per core or ``OMP_NUM_THREADS``."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    thread_count = int(limit) if limit.isdigit() else os.process_cpu_count()
    # Even one worker gets a thread: Ctrl-C can crash numba while it unpacks its arguments.
    pool = ThreadPoolExecutor(min(thread_count or 1, MAX_THREADS))
    try:
        futures = [pool.submit(function, item) for item in items]
        return [_poll_result(future) for future in futures]
    finally:
        # Do not block after Ctrl-C: progress_bar cancels a running call at its next update.
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def progress_bar(total: int | None, description: str) -> Iterator[Callable[[int], None]]:
    """Yield ``advance(step_count)``, which updates a progress bar in an interactive session.

    After the context exits, ``advance`` raises ``CancelledError``, to stop any running thread.
    """
    exited = threading.Event()
    bar = None

    def advance(step_count: int) -> None:
        if exited.is_set():
            raise CancelledError
        if bar is not None:
            bar.update(step_count)

    with ExitStack() as stack:
        # Draw only in a notebook or a terminal: in a log file, every redraw would be a new line.
        if "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()):
            style = {"unit": " steps", "unit_scale": True, "leave": False}
            bar = tqdm(None, description, total, delay=PROGRESS_DELAY_SECONDS, **style)
            stack.enter_context(bar)
        stack.callback(exited.set)
        yield advance


def _poll_result[T](future: Future[T]) -> T:
    """Return the result of ``future``, and stay interruptible meanwhile.

    On Windows, Jupyter's stop button calls ``_thread.interrupt_main``, which does not wake a
    thread that is blocked on a lock.
    """
    while not future.done():
        wait([future], timeout=POLL_INTERVAL_SECONDS)
    return future.result()
