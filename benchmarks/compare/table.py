"""Times rivals in turn, so that a noisy machine slows them alike, and prints their ratio."""

import importlib
import importlib.util
import time
from collections.abc import Mapping
from typing import Any

from ..suite.cases import Job

_BATCH_SECONDS = 0.002
_BUDGET_SECONDS = 2  # for each job; a slow one gets fewer turns


def installed(name: str) -> Any:
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def best_times(
    jobs: Mapping[str, Job], settle: Job = lambda: None, turns: int = 10, turn_seconds: float = 0.02
) -> dict[str, float]:
    def timed(job: Job, calls: int) -> float:
        settle()
        start = time.perf_counter()
        for _ in range(calls):
            job()
        settle()
        return (time.perf_counter() - start) / calls

    best = {name: timed(job, 1) for name, job in jobs.items()}
    for turn in range(turns):
        for name, job in jobs.items():
            if max(turn, 0.5) * best[name] >= _BUDGET_SECONDS:
                continue
            # Several batches, as the last rival's threads go on spinning during the first.
            until = time.perf_counter() + turn_seconds
            while time.perf_counter() < until:
                best[name] = min(best[name], timed(job, 1 + int(_BATCH_SECONDS / best[name])))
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
    print_row(case, best_times({"": ours, **rivals}, **options), values)


def print_row(case: str, times: dict[str, float], values: int | None) -> None:
    """Print a line for each rival; of those whose names share a first word, only the fastest."""
    own, fastest = times.pop(""), dict[str, str]()
    for name in sorted(times, key=times.__getitem__):
        fastest.setdefault(name.split()[0], name)
    lead = f"{case} | {_figure(own, values)}"
    for name in fastest.values():
        ratio = times[name] / own
        print(f"| {lead} | {name} | {_figure(times[name], values)} | {ratio:.2f}x |", flush=True)
        lead = "|"
