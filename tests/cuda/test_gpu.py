"""The GPU against the CPU, bit for bit. Run with ``pytest -m gpu``."""

import os
import threading

import numpy as np
import pytest
import torch
from hypothesis import given, reject, settings

import initfast
import initfast.torch as init

from ..support import CASES, DTYPES, assert_same_bits, cases, keys, run_python, views
from ..test_stream import STARTS, any_case
from ..torch import accelerator
from ..torch.support import MODELS, assert_identical, assert_same_model, eager, fake_rank
from ..torch.test_init import RANDOM, seeded, tensor_view

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def forbid_staging(monkeypatch):
    monkeypatch.delattr(initfast._engine.target.Target, "draw_on_the_host")


def assert_as_on_the_cpu(fill, shape, dtype):
    on_gpu, on_cpu = (
        torch.empty(shape, dtype=getattr(torch, dtype), device=d) for d in ("cuda", "cpu")
    )
    assert_identical(fill(out=on_gpu), fill(out=on_cpu))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
def test_every_kernel(name, dtype):
    for start, count in [
        (77, 2**20),
        (2**36 - 2**22 + 16, 2**23),
        *((start, 300) for start in STARTS),
    ]:
        region = slice(start, start + count)
        assert_as_on_the_cpu(
            lambda out, r=region: CASES[name](2**60, region=r, out=out, rng=1), count, dtype
        )


@settings(max_examples=100)
@given(any_case, keys)
def test_any_parameters(case, key):
    fitting = 0
    for dtype in DTYPES:
        try:
            case(1, dtype=dtype)
        except ValueError:
            continue
        assert_as_on_the_cpu(lambda out: case(out=out, rng=key), 2000, dtype)
        fitting += 1
    if not fitting:
        reject()


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float32", 1e-40), ("bfloat16", 1e-39), ("float16", 1e-6)]
)
def test_subnormals(dtype, scale):
    assert_as_on_the_cpu(lambda out: initfast.normal(0, scale, out=out, rng=0), 10**5, dtype)


@given(views(host=False, reversible=False), cases, keys)
def test_any_view_of_a_tensor(view, case, key):
    memory = torch.from_numpy(view.allocate()[0]).cuda()
    case(view.whole, out=tensor_view(view, memory), region=view.region, rng=key)
    np.testing.assert_array_equal(memory.cpu().numpy(), view.expected(case, key))


@given(views(host=False).filter(lambda view: "float8" not in view.dtype.name), cases, keys)
def test_any_view_of_a_cupy_array(view, case, key):
    import cupy

    memory = cupy.asarray(view.allocate()[0])
    out = cupy.ndarray(view.shape, view.dtype, memory.data + view.offset, view.strides)
    assert case(view.whole, out=out, region=view.region, rng=key) is out
    np.testing.assert_array_equal(memory.get(), view.expected(case, key))


def test_structured_schemes_into_cupy():
    import cupy

    for scheme, shape in (initfast.orthogonal, (9, 5)), (initfast.dirac, (4, 3, 3)):
        assert_same_bits(scheme(out=cupy.ones(shape, "float32"), rng=0).get(), scheme(shape, rng=0))


def test_square_root_is_correctly_rounded():
    import cupy

    from initfast._engine.cuda.compile import SOURCES

    source = """
        #include "stream/simd/cuda.h"
        extern "C" __global__ void count(unsigned first, unsigned *wrong) {
            float x = as_float(first + blockIdx.x * 256 + threadIdx.x);
            if (root(x) != __fsqrt_rn(x)) atomicAdd(wrong, 1);
        }"""
    kernel = cupy.RawKernel(source, "count", ("--fmad=false", "-default-device", f"-I{SOURCES}"))
    wrong = cupy.zeros(1, "uint32")
    kernel((64 << 15,), (256,), (np.uint32(0x3F800000), wrong))  # from 1 to 2^64
    assert wrong.get() == 0


def test_more_than_2_to_the_32_elements():
    out = torch.empty(2**32 + 5000, dtype=torch.float8_e4m3fn, device="cuda")
    initfast.normal(out=out, rng=0)
    end = initfast.normal(
        size=len(out), region=np.s_[-9000:], out=torch.empty_like(out[-9000:], device="cpu"), rng=0
    )
    assert_identical(out[-9000:], end)


@pytest.mark.parametrize(("name", "args"), RANDOM)
def test_init_functions(name, args):
    on_gpu = seeded(name, torch.nn.Parameter(torch.empty(300, 200, device="cuda")), *args)
    assert_identical(on_gpu, seeded(name, torch.empty(300, 200), *args))


def test_cuda_generator():
    generator, tensor = torch.Generator("cuda").manual_seed(0), torch.empty(99, device="cuda")
    first, second = (init.normal_(tensor, generator=generator).clone() for _ in range(2))
    assert not torch.equal(first, second)
    assert torch.equal(init.normal_(tensor, generator=generator.manual_seed(0)), first)


def test_runs_on_the_current_stream_without_waiting_or_scratch():
    tensor, stream = init.trunc_normal_(torch.empty(2**20, device="cuda")), torch.cuda.Stream()
    copy = tensor.zero_().clone()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**9)
        copy.copy_(seeded("trunc_normal_", tensor.zero_()))
        assert not stream.query()
    stream.synchronize()
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
    assert_identical(copy, seeded("trunc_normal_", torch.empty(2**20)))


def test_thread_that_has_not_used_cuda():
    tensor = torch.zeros(999, device="cuda")
    thread = threading.Thread(target=lambda: initfast.normal(out=tensor, rng=0))
    thread.start()
    thread.join()
    assert_same_bits(tensor.cpu().numpy(), initfast.normal(size=999, rng=0))


def test_driver_errors_are_raised():
    from initfast._engine.cuda.launch import launch

    plan = initfast._engine.binding.Plan.normal(1, 0, 1)
    with pytest.raises(RuntimeError, match="CUDA_ERROR_INVALID_DEVICE"):
        launch(plan, (0, 0), (0, (9,), (4,), 1, False), (9,), None, 999, 0)


@pytest.mark.parametrize("check", accelerator.CHECKS, ids=lambda check: check.__name__)
def test_what_the_stand_in_accelerator_is_tested_for(check):
    check(torch.device("cuda", 0), torch.cuda.memory_allocated)


def test_seeds_queued_before_cuda_starts():
    output = run_python("""
        import torch, initfast.torch as init
        torch.cuda.manual_seed(5)
        with init.fast_init(seed=0):
            assert not torch.cuda.is_initialized()
            on_gpu = torch.randn(9, device="cuda")
        with init.fast_init(seed=0):
            print(torch.equal(on_gpu.cpu(), torch.randn(9)))
    """)
    assert output.strip() == "True"


def test_megatrons_tracker_separates_shards():
    from megatron.core.tensor_parallel.random import CudaRNGStatesTracker

    def rank(number):
        torch.manual_seed(1234)
        (tracker := CudaRNGStatesTracker()).add("shards", 1234 + 2718 + number)
        with init.fast_init():
            with tracker.fork("shards"):
                shard = torch.randn(99, device="cuda")
            return shard, torch.randn(99, device="cuda")

    (shard, replica), (other_shard, other_replica) = rank(0), rank(1)
    assert not torch.equal(shard, other_shard)
    assert torch.equal(replica, other_replica)


def test_a_captured_graph_draws_anew_at_each_replay():
    tensor, graph = torch.zeros(9999, device="cuda"), torch.cuda.CUDAGraph()
    with init.fast_init(), torch.cuda.graph(graph):
        tensor.normal_()
    first, second = ((graph.replay(), tensor.clone())[1] for _ in range(2))
    assert 0.9 < first.std() < 1.1
    assert not torch.equal(first, second)


def test_fast_init_on_the_gpu():
    expected = eager(MODELS["Transformer"])
    with init.fast_init(seed=0), torch.device("cuda"):
        assert_same_model(MODELS["Transformer"](), expected)


@pytest.mark.parametrize("name", ["LlamaForCausalLM", "MambaForCausalLM", "NanoGPT"])
def test_materialize_one_rank_on_the_gpu(name):
    from torch.distributed.fsdp import fully_shard

    expected = eager(MODELS[name])
    assert_same_model(init.materialize(init.defer(MODELS[name], seed=0), device="cuda"), expected)

    with fake_rank(0, 3):
        model = init.defer(MODELS[name], seed=0)
        init.materialize(
            fully_shard(model, mesh=torch.distributed.init_device_mesh("cuda", (3,))), device="cuda"
        )
        for sharded, whole in zip(model.parameters(), expected.parameters(), strict=True):
            assert_identical(sharded.to_local(), whole.chunk(3)[0])
            assert_identical(
                seeded("normal_", sharded).to_local(), seeded("normal_", whole).chunk(3)[0]
            )


def test_jax_gives_the_same_values_through_the_host():
    environment = os.environ | {
        "JAX_PLATFORMS": "cuda,cpu",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    program = """
        import functools, jax, numpy as np, initfast.jax
        draw = functools.partial(initfast.jax.he_normal(), shape=(300, 200), dtype="bfloat16")
        key, sharding = jax.random.key(0), jax.NamedSharding(jax.make_mesh((1,), "x"), jax.P("x"))
        expected = jax.jit(draw)(jax.device_put(key, jax.devices("cpu")[0]))
        for result in draw(key), jax.jit(draw)(key), draw(key, out_sharding=sharding):
            print(result.devices().pop().platform, np.array_equal(result, expected))
    """
    assert run_python(program, env=environment).split() == ["gpu", "True"] * 3
