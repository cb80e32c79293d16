"""Accelerators' streams and generators."""

from collections.abc import Callable

import torch

from .lookup import torch_c, torch_private


def current_cuda_stream(device: int) -> int:
    return torch_c("_cuda_getCurrentRawStream")(device)  # type: ignore[no-any-return]


def device_generator(device: torch.device) -> torch.Generator | None:
    """Return an accelerator's default generator, if it is one with a seed and an offset."""
    generators = getattr(getattr(torch, device.type, None), "default_generators", ())
    return generators[device.index or 0] if generators else None


def when_cuda_starts(callback: Callable[[], None]) -> None:
    """Call back when CUDA starts. Seeds set before then are queued, and applied after the call."""
    torch_private("torch.cuda", "_lazy_call")(callback)


def queued_cuda_seedings() -> list[Callable[[], None]]:
    calls = torch_private("torch.cuda", "_lazy_seed_tracker.get_calls")()
    return [call[0] for call in calls if call]
