"""Progress bars, and the wall time of each stage."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tqdm.auto import tqdm

BAR_FORMAT = "{desc:<22}{percentage:3.0f}%|{bar:20}| {n_fmt}/{total_fmt} {unit} [{elapsed}, {remaining} left]"


class ProgressBar(tqdm):
    """tqdm's default lock is a named semaphore, which needs a tracker process and leaks if the run is killed."""

    _lock = threading.RLock()


class Stopwatch:
    """Accumulates wall time in `seconds`, by name."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def measure_time(self, name: str) -> Iterator[None]:
        """Add the duration of the `with` block to `seconds[name]`."""
        start_time = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start_time


class Progress(Stopwatch):
    """A stopwatch that also draws a bar for each stage on standard error, if `is_visible`."""

    def __init__(self, is_visible: bool) -> None:
        super().__init__()
        self.is_visible, self.start_time = is_visible, time.perf_counter()

    def get_totals(self) -> dict[str, float]:
        """Return the seconds of each stage, and as `total` the seconds since construction."""
        return {**self.seconds, "total": time.perf_counter() - self.start_time}

    @contextmanager
    def start_stage(self, name: str, total: int = 1, unit: str = "step") -> Iterator[tqdm]:
        """Time the `with` block as stage `name`, and yield a bar that counts to `total`."""
        bar = ProgressBar(
            desc=name, total=total, unit=unit, disable=not self.is_visible, bar_format=BAR_FORMAT, mininterval=1
        )
        with self.measure_time(name), bar:
            yield bar
            bar.update(total - bar.n)

    def iterate_stage[T](self, items: Sequence[T], name: str, unit: str) -> Iterator[T]:
        """Yield `items` as stage `name`, advancing its bar after each."""
        with self.start_stage(name, len(items), unit) as bar:
            for item in items:
                yield item
                bar.update()
