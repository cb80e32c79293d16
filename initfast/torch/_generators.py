"""Which generator gives a draw its key, and how."""

import contextlib
import functools
import threading
from collections.abc import Iterator

import torch

from .._weights.keys import WORDS, Key, key_from_words
from . import _compat

Generator = torch.Generator | None
GENERATOR_TYPES = (type(None), torch.Generator)  # isinstance is slow on the union


class _DeviceSeeds:
    """The seeds that the accelerators' generators had at the start of a seeded block."""

    def __init__(self) -> None:
        self.seeds: dict[torch.device, int] = {}
        self.queued = _compat.queued_cuda_seedings()
        self.read()

    def read(self) -> None:
        accelerator = torch.accelerator.current_accelerator()
        module = accelerator and getattr(torch, accelerator.type)
        for generator in getattr(module, "default_generators", ()):
            self.seeds[generator.device] = generator.initial_seed()


_open_blocks: list[_DeviceSeeds] = []  # of all threads, in the order they were opened


@functools.cache
def _read_seeds_when_cuda_starts() -> None:
    """Starting CUDA just to read its seeds would be slow, and would forbid forks."""

    def read() -> None:
        for block in _open_blocks:
            if not block.seeds:
                for seed_as_it_was in block.queued:
                    seed_as_it_was()
                block.read()

    _compat.when_cuda_starts(read)


class _ThreadState(threading.local):
    block: _DeviceSeeds | None = None

    def __init__(self) -> None:
        memory = bytearray(WORDS.size)
        with torch.inference_mode(False):
            words = torch.frombuffer(memory, dtype=torch.int64)
        draw = functools.partial(words.random_, -(2**63), None)
        self.words = draw, functools.partial(WORDS.unpack, memory)


_thread = _ThreadState()


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the CPU's generator for a block, and set the accelerators' present seeds aside."""
    if not -(2**63) <= seed < 2**64:
        raise ValueError(f"seed must fit in 64 bits, as torch's do, not {seed}")
    _read_seeds_when_cuda_starts()
    outer, state, block = _thread.block, torch.get_rng_state(), _DeviceSeeds()
    torch.default_generator.manual_seed(seed)
    _thread.block = block
    _open_blocks.append(block)
    try:
        yield
    finally:
        _open_blocks.remove(block)
        _thread.block = outer
        torch.set_rng_state(state)


def _seeded_apart(device: torch.device) -> torch.Generator | None:
    """Return a device's generator if the program has given it a seed of its own.

    That is how Megatron makes its shards differ. Offsets never count, so that after
    `torch.manual_seed` every device gives the CPU's values.
    """
    if (generator := _compat.device_generator(device)) is None:
        return None
    at_the_start = _thread.block.seeds.get(generator.device) if _thread.block else None
    is_shared = generator.initial_seed() in (torch.initial_seed(), at_the_start)
    return None if is_shared else generator


def next_key(generator: Generator, device: torch.device | None = None) -> Key:
    """Draw 128 bits. Pass the `device` of a plain tensor that is on an accelerator."""
    if generator is None:
        # The CPU's generator advances either way, so that ranks stay in step even if one's device
        # seed happens to equal the CPU's.
        draw, read = _thread.words
        draw()
        if device is None or (generator := _seeded_apart(device)) is None:
            return key_from_words(read())
    elif generator.device.type == "cpu":
        draw, read = _thread.words
        draw(generator=generator)
        return key_from_words(read())
    # Reading numbers back from an accelerator would wait for it; its position is on the host.
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return Key.from_bits(generator.initial_seed()).child(offset)
