"""Writes a deferred model as a checkpoint, without ever holding all of it."""

import contextlib
import copy
import errno
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .._weights import arguments
from . import _compat
from ._lazy import logs, replay
from ._loading import restore_ties
from ._materialize import check_complete
from ._memory import aligned
from ._modules import check_module

_INDEX = "model.safetensors.index.json"
_CHECKPOINT_FILES = [
    "*.safetensors",
    "*.index.json",
    "pytorch_model*.bin",
    "*.distcp",
    "config.json",
]
_UNFINISHED = ".unfinished"  # a suffix that no loader looks for
_HEADER_BYTES = 512  # for each tensor, generously, in its shard and in the index


def _is_transformers_model(model: nn.Module) -> bool:
    return isinstance(
        model, _compat.imported_class("transformers.modeling_utils", "PreTrainedModel")
    )


def _checkpoint_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Return the tensors to write, by their names in the checkpoint. They stay deferred."""
    if _is_transformers_model(model) and getattr(model, "peft_config", None):
        raise TypeError(
            "from_pretrained could not read a model with PEFT adapters back; "
            "save it before adding them"
        )
    state = model.state_dict()
    if others := [name for name, value in state.items() if not isinstance(value, Tensor)]:
        raise TypeError(f"safetensors holds only tensors, which {', '.join(others)} is not")
    if wrapped := [name for name, value in state.items() if _compat.is_wrapper(value)]:
        raise TypeError(
            f"{wrapped[0]} is a {type(state[wrapped[0]]).__name__}; save the model before sharding "
            "or quantizing it, or materialize it and use torch.distributed.checkpoint"
        )
    return _compat.as_transformers_saves(model, state) if _is_transformers_model(model) else state


def _write_config(model: Any, folder: Path) -> None:
    config = copy.deepcopy(model.config)
    config.dtype, config.architectures = model.dtype, [type(model).__name__]
    config.save_pretrained(folder)
    if model.can_generate():
        model.generation_config.save_pretrained(folder)


def _rendered(tensors: dict[str, Tensor], memory: Tensor) -> dict[str, Tensor]:
    shard, used = {}, 0
    with _compat.plainly():
        for name, tensor in tensors.items():
            out = memory[used : used + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
            if (log := logs.log_of(tensor)) and (log.memory is None or log.is_poisoned):
                replay.write(logs.view_of(tensor), out)
            else:
                out.copy_(logs.real_view(tensor))
            shard[name], used = out, used + aligned(tensor.nbytes)
    return shard


def _flush(path: Path) -> None:
    """Or a crash of the machine could leave a shard with its final name, and zeros inside."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _write_shards(shards: dict[str, dict[str, Tensor]], folder: Path) -> None:
    """Render each shard while the last is written and those before are flushed, in two buffers."""
    from safetensors.torch import save_file
    from tqdm.auto import tqdm

    sizes = [sum(aligned(each.nbytes) for each in shard.values()) for shard in shards.values()]
    buffers = [
        torch.empty(max(sizes[turn::2], default=0), dtype=torch.uint8, device="cpu")
        for turn in (0, 1)
    ]
    bar = tqdm(desc="Saving", total=sum(sizes), unit="B", unit_scale=True)
    writes: list[Future[Future[None]]] = []

    def write(shard: dict[str, Tensor], path: Path, nbytes: int) -> Future[None]:
        save_file(shard, path, {"format": "pt"})
        bar.update(nbytes)
        return flusher.submit(_flush, path)

    with bar, ThreadPoolExecutor(1) as flusher, ThreadPoolExecutor(1) as writer:
        for number, (file, tensors) in enumerate(shards.items()):
            shard = _rendered(tensors, buffers[number % 2])
            if writes:
                writes[-1].result()
            writes.append(writer.submit(write, shard, folder / (file + _UNFINISHED), sizes[number]))
    for written in writes:
        written.result().result()


@contextlib.contextmanager
def _staging(directory: Path) -> Iterator[Path]:
    """Yield a hidden folder, whose files move into `directory` only if the block succeeds."""
    directory.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        descriptor = os.open(directory, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"another process is saving to {directory}") from None
        if found := [
            path.name for pattern in _CHECKPOINT_FILES for path in directory.glob(pattern)
        ]:
            raise FileExistsError(f"{directory} already holds a checkpoint's {found[0]}")
        folder = directory / _UNFINISHED
        shutil.rmtree(folder, ignore_errors=True)  # from a save that was killed
        folder.mkdir()
        stack.callback(shutil.rmtree, folder)
        yield folder

        moves = {path: directory / path.name.removesuffix(_UNFINISHED) for path in folder.iterdir()}
        if taken := [path.name for path in moves.values() if path.exists()]:
            raise FileExistsError(f"{directory} already holds a checkpoint's {taken[0]}")
        with contextlib.ExitStack() as undo:
            for path in sorted(moves, key=lambda path: _INDEX in path.name):
                undo.callback(moves[path].unlink, missing_ok=True)
                path.rename(moves[path])
            undo.pop_all()


def save(
    model: nn.Module, directory: str | os.PathLike[str], *, max_shard_size: int | str = "2GB"
) -> None:
    """Write a deferred model of any size as safetensors shards, in Hugging Face's layout.

    Two shards are in memory at a time, and the model stays deferred. A transformers model gets its
    configuration too, and the keys and values that its ``save_pretrained`` would write. It needs
    ``initfast[save]``.

    Parameters
    ----------
    model : torch.nn.Module
        A model from `defer` that has not been sharded. Real tensors are written as they are.
    directory : path
        Made if need be. It must not hold a checkpoint, and holds none that loads if the save is
        interrupted.
    max_shard_size : int or str
        In bytes, or as in "500MB". A larger tensor gets a shard to itself.
    """
    try:
        from huggingface_hub import split_state_dict_into_shards_factory as split_into_shards
    except ImportError as error:
        raise ImportError("initfast.torch.save needs initfast[save]") from error

    check_module(model)
    if not isinstance(max_shard_size, str):
        max_shard_size = arguments.integer(max_shard_size, "max_shard_size", 1)
    members = restore_ties(model)
    with _compat.plainly():
        check_complete(members, "error")
    tensors = _checkpoint_tensors(model)
    split = split_into_shards(
        tensors,
        get_storage_size=lambda tensor: tensor.nbytes,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=max_shard_size,
    )
    shards = {
        file: {name: tensors[name] for name in names}
        for file, names in split.filename_to_tensors.items()
    }
    with _staging(Path(directory).expanduser()) as folder:
        needed = sum(tensor.nbytes + _HEADER_BYTES for tensor in tensors.values())
        if needed > (free := shutil.disk_usage(folder).free):
            raise OSError(
                errno.ENOSPC,
                f"the checkpoint takes {needed / 1e9:.3g} GB, "
                f"but {directory} has {free / 1e9:.3g} GB free",
            )
        if _is_transformers_model(model):
            _write_config(model, folder)
        try:
            _write_shards(shards, folder)
        finally:
            replay.forget()
        if split.is_sharded:
            count = sum(parameter.numel() for parameter in model.parameters())
            index = {
                "metadata": {"total_parameters": count, **split.metadata},
                "weight_map": split.tensor_to_filename,
            }
            (folder / (_INDEX + _UNFINISHED)).write_text(
                json.dumps(index, indent=2, sort_keys=True) + "\n"
            )
