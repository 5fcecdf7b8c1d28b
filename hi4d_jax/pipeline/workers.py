"""Host threads: a parallel map, and a bounded queue of background tasks."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Self

import jax

from hi4d_jax.progress import Progress

MAP_THREAD_COUNT = 2  # the mapped functions hold the GIL half of the time, so more threads gain nothing
QUEUE_THREAD_COUNT = min(max((os.cpu_count() or 1) // 2, 2), 8)


def _bind_default_device[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Return `function` with the caller's default device, which a new thread does not inherit."""
    return jax.default_device(jax.config.values["jax_default_device"])(function)


def map_parallel[T, U](
    function: Callable[[T], U], items: Sequence[T], progress: Progress, stage: str, unit: str
) -> list[U]:
    """Return `function` of each item, in order, computed on threads as the progress stage `stage`."""
    with (
        ThreadPoolExecutor(MAP_THREAD_COUNT) as pool,
        closing(pool.map(_bind_default_device(function), items)) as results,  # type: ignore[type-var]
    ):
        return [result for _, result in zip(progress.iterate_stage(items, stage, unit), results, strict=True)]


class TaskQueue:
    """Runs tasks on background threads. As a context manager, it cancels those not yet started on exit."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(QUEUE_THREAD_COUNT)
        self._pending: deque[Future] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def submit_task[T](self, task: Callable[[], T], dependencies: Iterable[Future] = ()) -> Future[T]:
        """Schedule `task` to run once `dependencies` have succeeded.

        Blocks while the threads are behind, which bounds the memory, and raises the exceptions of earlier tasks.
        """
        dependencies = list(dependencies)

        def run_task() -> T:
            for future in dependencies:
                future.result()
            return task()

        while len(self._pending) > 2 * QUEUE_THREAD_COUNT:
            self._pending.popleft().result()
        self._pending.append(self._pool.submit(_bind_default_device(run_task)))
        return self._pending[-1]

    def submit_after_all[T](self, task: Callable[[], T]) -> Future[T]:
        """Schedule `task` to run once every task submitted so far has succeeded."""
        return self.submit_task(task, self._pending)
