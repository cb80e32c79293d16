"""Launches a fill on the caller's stream, without waiting for it."""

import functools
from typing import Any

from .._core import GpuJob
from ._compile import checked, kernel_image

from cuda.bindings import driver  # isort: skip (_compile explains a missing package)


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
def _kernel(variant: tuple[int, int, int], device: int) -> tuple[Any, bytes]:
    image = kernel_image(variant, architecture(device))
    library = checked(driver.cuLibraryLoadData(image, [], [], 0, [], [], 0))
    # The driver loads lazily, so the image is kept too.
    return driver.CUfunction(int(checked(driver.cuLibraryGetKernel(library, b"fill")))), image


@functools.cache
def _primary_context(device: int) -> Any:
    return checked(driver.cuDevicePrimaryCtxRetain(device))


def launch(job: GpuJob, device: int, stream: int) -> None:
    if not job.blocks:
        return
    # The memory may be on another device, or this thread may not have used CUDA yet.
    status, current = driver.cuCtxGetDevice()
    if switch := bool(status) or int(current) != device:
        checked(driver.cuCtxPushCurrent(_primary_context(device)))
    try:
        kernel, _ = _kernel(job.variant, device)
        grid = job.blocks, 1, 1, job.threads, 1, 1
        checked(driver.cuLaunchKernel(kernel, *grid, 0, stream, job.arguments, 0))
    finally:
        if switch:
            checked(driver.cuCtxPopCurrent())
