"""Times rivals in turn, so that a noisy machine slows them alike, and prints their ratio."""

import importlib
import importlib.util
import time
from collections.abc import Callable, Mapping
from typing import Any

Job = Callable[[], object]


def installed(name: str) -> Any:
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def best_times(
    jobs: Mapping[str, Job], settle: Job = lambda: None, budget: float = 2
) -> dict[str, float]:
    def timed(job: Job, calls: int) -> float:
        settle()
        start = time.perf_counter()
        for _ in range(calls):
            job()
        settle()
        return (time.perf_counter() - start) / calls

    best = {name: timed(job, 1) for name, job in jobs.items()}
    best = {
        name: timed(jobs[name], 1) if first < 2 * budget else first for name, first in best.items()
    }
    calls = {name: max(1, int(budget / 200 / seconds)) for name, seconds in best.items()}
    for turn in range(1, 10):
        for name, job in jobs.items():
            if turn * best[name] < budget:
                best[name] = min(best[name], timed(job, calls[name]))
    return best


def _figure(seconds: float, values: int | None) -> str:
    if values:
        return f"{values / seconds / 1e9:.3g} G/s"
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * factor:.3g} {unit}"


def heading(title: str) -> None:
    print(f"\n## {title}\n\n| case | initfast | beside | | speed ratio |\n|---|---|---|---|---|")


def row(
    case: str, ours: Job, rivals: Mapping[str, Job], values: int | None = None, **options: Any
) -> None:
    """Print a line for each rival; of those whose names share a first word, only the fastest."""
    times = best_times({"": ours, **rivals}, **options)
    own, fastest = times.pop(""), dict[str, str]()
    for name in sorted(times, key=times.__getitem__):
        fastest.setdefault(name.split()[0], name)
    lead = f"{case} | {_figure(own, values)}"
    for name in fastest.values():
        ratio = times[name] / own
        print(f"| {lead} | {name} | {_figure(times[name], values)} | {ratio:.2f}x |", flush=True)
        lead = "|"
