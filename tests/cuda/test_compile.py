"""What can be checked of the CUDA backend with no GPU. tests/c runs its index arithmetic."""

import sys

import pytest

from ..support import DTYPES

if sys.platform != "linux":
    pytest.skip("CUDA needs Linux", allow_module_level=True)

from initfast._engine.cuda import compile as _compile

KINDS = range(6)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles(architecture):
    images = {
        _compile.kernel_image((kind, format, int(architecture == 80)), architecture)
        for kind in KINDS
        for format in range(len(DTYPES))
    }
    assert len(images) == len(KINDS) * len(DTYPES)
    assert all(image.startswith(b"\x7fELF") for image in images)


def test_cache_is_used_unless_damaged(tmp_path, monkeypatch):
    image = _compile.kernel_image((1, 1, 0), 90)
    monkeypatch.setattr(_compile, "compile_source", lambda *_: b"compiled again")
    assert _compile.kernel_image((1, 1, 0), 90) == image
    (stored,) = (tmp_path / "initfast").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9])
    assert _compile.kernel_image((1, 1, 0), 90) == b"compiled again"


def test_errors_are_raised():
    with pytest.raises(RuntimeError, match=r"(?s)NVRTC_ERROR_COMPILATION.*undeclared"):
        _compile.compile_source("int f() { return undeclared; }", 90)


def test_a_gpu_that_nvrtc_rejects_is_left_to_the_host_with_one_warning(monkeypatch):
    from initfast._engine.binding import Plan
    from initfast._engine.cuda import launch

    monkeypatch.setattr(launch, "architecture", lambda device: 30)
    monkeypatch.setattr(launch, "_without_kernels", set())
    monkeypatch.setattr(launch.driver, "cuCtxGetDevice", lambda: (0, 77))
    memory = 0, (9,), (4,), 1, False
    with pytest.warns(UserWarning, match="GPU 77.*through the host") as warnings:
        for plan in Plan.normal(1, 0, 1), Plan.uniform(1, 0, 1):
            assert launch.launch(plan, (0, 0), memory, (9,), None, 77, 0) is False
    assert len(warnings) == 1
