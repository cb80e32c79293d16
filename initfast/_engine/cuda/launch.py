"""Launches a fill on the caller's stream, without waiting for it."""

import functools
import warnings
from typing import Any

from ..._weights.arguments import Shape
from ..._weights.keys import Words
from ..binding import GpuJob, Plan
from .compile import checked, kernel_image

from cuda.bindings import driver  # isort: skip (compile.py explains a missing package)


_without_kernels: set[int] = set()


def architecture(device: int) -> int:
    attributes = driver.CUdevice_attribute
    major, minor = (
        checked(driver.cuDeviceGetAttribute(attribute, device))
        for attribute in (
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    return int(10 * major + minor)


@functools.cache
def _kernel(variant: tuple[int, int, int], device: int) -> tuple[Any, bytes] | None:
    """Return the function, with the image that the driver may still read."""
    try:
        image = kernel_image(variant, architecture(device))
        library = checked(driver.cuLibraryLoadData(image, [], [], 0, [], [], 0))
        kernel = checked(driver.cuLibraryGetKernel(library, b"fill"))
        checked(driver.cuKernelGetFunction(kernel))  # loads it now, and not at the launch
        return driver.CUfunction(int(kernel)), image
    except (RuntimeError, OSError) as error:  # an old GPU or driver, or no NVRTC
        _without_kernels.add(device)
        warnings.warn(
            f"initfast cannot run its kernels on GPU {device}, which gets the same values more "
            f"slowly, through the host: {error}",
            stacklevel=2,
        )
        return None


@functools.cache
def _primary_context(device: int) -> Any:
    return checked(driver.cuDevicePrimaryCtxRetain(device))


def launch(
    plan: Plan, key: Words, memory: Any, whole: Shape, start: Shape | None, device: int, stream: int
) -> bool:
    """Queue a fill, or return False if this GPU cannot run the kernels."""
    if device in _without_kernels:
        return False
    job = GpuJob(plan, key, memory, whole, start)
    if not job.blocks:
        return True
    # The memory may be on another device, or this thread may not have used CUDA yet.
    status, current = driver.cuCtxGetDevice()
    if switch := bool(status) or int(current) != device:
        checked(driver.cuCtxPushCurrent(_primary_context(device)))
    try:
        if (loaded := _kernel(job.variant, device)) is None:
            return False
        grid = job.blocks, 1, 1, job.threads, 1, 1
        checked(driver.cuLaunchKernel(loaded[0], *grid, 0, stream, job.arguments, 0))
    finally:
        if switch:
            checked(driver.cuCtxPopCurrent())
    return True
