"""What the adapter assumes of torch's private interfaces, and what happens when one is gone."""

import inspect

import pytest
import torch
from torch.distributed import tensor as dtensor
from torch.utils._python_dispatch import TorchDispatchMode

import initfast.torch as init
from initfast.torch._compat import dispatch

from ..support import run_python
from .support import fake_rank

ENTER = "import initfast.torch; initfast.torch.fast_init().__enter__()"


@pytest.mark.parametrize(
    ("removed", "use"),
    [
        ("torch._C._increment_version", "initfast.normal(out=torch.empty(3))"),
        ("torch._C._IncludeDispatchKeyGuard", ENTER),
        ("torch.nn.init._no_grad_trunc_normal_", ENTER),
    ],
)
def test_a_missing_name_is_an_error_that_gives_the_version(removed, use):
    name = removed.rpartition(".")[2]
    output = run_python(f"""
        import torch, initfast
        del {removed}
        try:
            {use}
        except RuntimeError as error:
            print(torch.__version__ in str(error), {name!r} in str(error))
        print(initfast.normal(size=3, rng=0).shape)
    """)
    assert output.split() == ["True", "True", "(3,)"]


def test_torch_has_no_kernels_for_our_keys():
    output = run_python("""
        import torch
        from initfast.torch._compat import dispatch
        import torch._dynamo, torch.distributed.tensor
        for key in dispatch.SAMPLING, dispatch.BUILDING, dispatch.RECORDING:
            print(len(dispatch.operators_with_kernels(key)))
            print(torch._C._dispatch_has_backend_fallback(dispatch._key(key)))
        print(any("set_" in name for name in dispatch.operators_with_kernels("BackendSelect")))
    """)
    assert output.split() == ["0", "False"] * 3 + ["False"]


def test_the_keys_are_in_the_order_that_we_rely_on():
    order = [
        dispatch.RECORDING,
        "BackendSelect",
        "Python",
        "AutocastCPU",
        dispatch.BUILDING,
        "PythonTLSSnapshot",
        dispatch.SAMPLING,
    ]
    numbers = [int(dispatch._key(name)) for name in order]
    assert numbers == sorted(numbers)


def test_a_dtensors_local_operations_are_recorded_and_known_for_what_they_are(drawn):
    with fake_rank(0, 2):
        local = init.defer(lambda: torch.nn.Linear(4, 4), seed=0).weight.detach()
        tensor = dtensor.DTensor.from_local(
            local, torch.distributed.init_device_mesh("cpu", (2,)), [dtensor.Shard(0)]
        )
        tensor.mul_(2)
        with pytest.raises(RuntimeError, match="sharded or wrapped"), pytest.warns(match="random"):
            tensor.normal_()
    assert not drawn


def test_a_diverted_function_keeps_its_signature():
    with init.fast_init():
        assert list(inspect.signature(torch.nn.init.dirac_).parameters) == ["tensor", "groups"]


def test_fast_init_comes_before_a_mode():
    class Passing(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            return op(*args, **kwargs or {})

    with init.fast_init(seed=0):
        expected = torch.randn(9)
    with init.fast_init(seed=0), Passing():
        assert torch.equal(torch.randn(9), expected)


def test_functions_fill_whatever_was_patched_in_at_import():
    output = run_python("""
        import torch
        from transformers.initialization import no_init_weights
        with no_init_weights():
            import initfast.torch as init
        print(init.xavier_uniform_(torch.zeros(3, 3)).all().item())
        print(init.constant_(torch.zeros(1), True).item())
        torch.nn.init.normal_ = init.normal_
        try:
            init.normal_(torch.zeros(3), 0, -1)
        except RuntimeError as error:
            print("std >= 0" in str(error))
    """)
    assert output.split() == ["True", "1.0", "True"]
