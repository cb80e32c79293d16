import importlib.util
import math
import threading

import pytest
import torch
from scipy import stats
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.init import normal_ as imported_earlier
from torch.nn.init import orthogonal_ as orthogonal_imported_earlier
from torch.nn.init import trunc_normal_ as truncated_imported_earlier
from torch.utils.checkpoint import checkpoint

import initfast.torch as init
from initfast.torch import fast_init

from ..support import ROOT, run_python
from .support import MODELS, assert_identical, assert_same_model, needs_jit, tensors_of

SHAPE = (7, 33)


def empty():
    return torch.empty(SHAPE)


def generator():
    return torch.Generator().manual_seed(0)


ROUTES = {
    init.normal_: [
        lambda: nn.init.normal_(empty()),
        lambda: imported_earlier(empty()),
        lambda: nn.Parameter(empty()).data.normal_(),
        lambda: empty().normal_(generator=generator()),
        lambda: torch.randn(SHAPE),
        lambda: torch.randn(SHAPE, generator=generator(), requires_grad=True),
        lambda: torch.randn(SHAPE, out=torch.empty(0)),
        lambda: torch.randn_like(empty().long(), dtype=torch.float32),
        lambda: torch.randn_like(torch.empty(SHAPE[::-1]).T),
        lambda: torch.normal(0, 1, SHAPE),
        lambda: nn.Embedding(*SHAPE).weight,
    ],
    init.uniform_: [
        lambda: empty().uniform_(),
        lambda: empty().uniform_(to=1),
        lambda: torch.rand(SHAPE),
        lambda: torch.rand_like(empty()),
    ],
    init.trunc_normal_: [
        lambda: truncated_imported_earlier(empty()),
        lambda: nn.init.trunc_normal_(nn.Parameter(empty()), generator=generator()),
    ],
    init.kaiming_uniform_: [lambda: nn.init.kaiming_uniform_(empty())],
}


@pytest.mark.parametrize(
    ("direct", "route"), [(f, r) for f, routes in ROUTES.items() for r in routes]
)
def test_every_route_gives_the_direct_calls_bits(direct, route):
    with fast_init(seed=0):
        routed = route()
    assert_identical(routed, direct(empty(), generator=generator()))


def test_other_operations_are_untouched():
    def run():
        torch.manual_seed(0)
        x = torch.randint(9, (50,)).float().requires_grad_()
        nn.functional.dropout(x.sin()).sum().backward()
        return x.grad + torch.randperm(50) + torch.empty(50).exponential_()

    with fast_init():
        inside = run()
        with pytest.raises(RuntimeError, match="std >= 0"):
            empty().normal_(0, -1)
        with pytest.raises(RuntimeError, match="leaf Variable"):
            nn.Parameter(empty()).normal_()
        with pytest.raises(NotImplementedError, match="Long"):
            torch.randn(3, dtype=torch.int64)
        assert torch.randn(2**20, 2**20, device="meta").is_meta
    assert_identical(inside, run())


def stock_draws():
    return torch.randn(SHAPE, generator=generator()), nn.init.trunc_normal_(
        empty(), generator=generator()
    )


def test_everything_is_restored_after_an_exception():
    before, state, names = stock_draws(), torch.get_rng_state(), dict(vars(nn.init))
    with pytest.raises(KeyError), fast_init(seed=1), fast_init():
        nn.Linear(3, 3)
        raise KeyError
    assert torch.equal(torch.get_rng_state(), state)
    assert all(getattr(nn.init, name) is value for name, value in names.items())
    assert all(map(torch.equal, stock_draws(), before))


def test_other_threads_are_left_alone():
    before, seen = stock_draws(), []
    with fast_init():
        thread = threading.Thread(target=lambda: seen.extend(stock_draws()))
        thread.start()
        thread.join()
        assert not any(map(torch.equal, stock_draws(), before))
    assert list(map(torch.equal, seen, before)) == [True, True]


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "transform",
    [
        lambda f, x: make_fx(f, tracing_mode="fake")(x),
        lambda f, x: make_fx(f)(x),
        pytest.param(lambda f, x: torch.jit.trace(f, x, check_trace=False), marks=needs_jit),
        lambda f, x: torch.func.functionalize(f),
        lambda f, x: torch.func.grad(lambda x: (x * f(x.detach())).sum()),
    ],
)
@pytest.mark.parametrize("draw", [torch.randn_like, lambda x: init.normal_(x.clone())])
def test_tracers_and_transforms_keep_the_sampling(transform, draw):
    x = torch.zeros(2000)
    with fast_init(seed=0):
        function = transform(lambda x: draw(x), x)
        results = [function(x)]
    results += function(x), function(x)
    assert all(0.9 < result.std() < 1.1 for result in results)
    assert not torch.equal(*results[1:])


def test_nesting():
    with fast_init(seed=0):
        expected = torch.randn(9), nn.init.trunc_normal_(empty())
    with fast_init(seed=0):
        with fast_init(seed=5):
            torch.randn(9)
        with fast_init():
            first = torch.randn(9)
        assert all(map(torch.equal, (first, nn.init.trunc_normal_(empty())), expected))


def test_inner_seeding_and_checkpointing_repeat():
    with fast_init(seed=0):
        x = torch.ones(9, requires_grad=True)
        noisy = checkpoint(lambda x: x * torch.randn(9), x, use_reentrant=False)
        noisy.sum().backward()
        assert torch.equal(x.grad, noisy)
        draws = [(torch.manual_seed(3), torch.rand(9))[1] for _ in range(2)]
    assert torch.equal(*draws)


def assert_alike(ours, stock, other_stock, name):
    """Compare a tensor with two stock constructions of it."""
    same = stock == other_stock
    if same.all():
        assert_identical(ours, stock, name)
        return
    # Stock draws may coincide by chance, but a whole row does so only by design.
    rows = same.reshape(len(same), -1).all(1) if same.ndim > 1 and same[0].numel() > 1 else None
    if rows is not None:
        assert_identical(ours[rows], stock[rows], name)
    ours, stock = (
        ours.detach().double().ravel(),
        torch.stack([stock, other_stock]).detach().double().ravel(),
    )
    assert stats.ks_2samp(ours, stock, method="asymp").pvalue > 1e-5, name
    if len(ours) >= 256:
        assert abs(math.log(ours.std() / stock.std())) < 4.5 / math.sqrt(len(ours)), name


@pytest.mark.parametrize("name", MODELS)
def test_real_models(name):
    torch.manual_seed(0)
    stock, other_stock = (tensors_of(MODELS[name]()) for _ in range(2))
    with fast_init(seed=0):
        model = MODELS[name]()
    with fast_init(seed=0):
        assert_same_model(MODELS[name](), model)
    assert tensors_of(model).keys() == stock.keys()
    for path, tensor in tensors_of(model).items():
        assert_alike(tensor, stock[path], other_stock[path], path)
        assert not torch.equal(tensor, stock[path]) or torch.equal(tensor, other_stock[path]), path


@pytest.mark.skipif(not importlib.util.find_spec("timm"), reason="tools/test.sh installs timm")
def test_timm_even_when_first_imported_inside_the_block():
    output = run_python(
        """
        import importlib.abc, importlib.util, sys, torch
        import initfast.torch as init
        from tests.torch.test_fast_init import assert_alike, assert_identical, tensors_of

        class VisionStandIn(importlib.abc.MetaPathFinder, importlib.abc.Loader):
            "timm imports torchvision, which has no build for CPU-only torch, but needs none of it."
            def find_spec(self, name, path, target=None):
                if name.startswith("torchvision"):
                    return importlib.util.spec_from_loader(name, self, is_package=True)
            def exec_module(self, module):
                def anything(name):
                    if name.startswith("__"):
                        raise AttributeError(name)
                    kind = type("Any", (type,), {"__getattr__": lambda _, name: anything(name)})
                    return kind(name, (), {})
                module.__getattr__ = anything

        if not importlib.util.find_spec("torchvision"):
            sys.meta_path.append(VisionStandIn())
        assert "timm" not in sys.modules
        with init.fast_init():
            import timm
            torch.manual_seed(0)
            fused = timm.layers.trunc_normal_(torch.empty(2**20, dtype=torch.bfloat16), std=0.02)
        torch.manual_seed(0)
        assert_identical(fused, init.trunc_normal_(torch.empty_like(fused), std=0.02))
        assert timm.layers.weight_init._trunc_normal_.__module__.startswith("timm")

        for name in "vit_tiny_patch16_224", "convnext_atto", "resnet10t":
            stock, other = (tensors_of(timm.create_model(name)) for _ in range(2))
            with init.fast_init(seed=0):
                model = timm.create_model(name)
            deferred = init.defer(lambda: timm.create_model(name), seed=0)
            deferred = tensors_of(init.materialize(deferred))
            for path, tensor in tensors_of(model).items():
                assert_alike(tensor, stock[path], other[path], path)
                assert_identical(deferred[path], tensor, path)
            print(name)
    """,
        cwd=ROOT,
    )
    assert len(output.split()) == 3


def test_compiled_code_stays_compiled():
    graphs = []

    def counting(graph, inputs):
        graphs.append(graph)
        return lambda *inputs: (graphs.append("ran"), graph(*inputs))[1]

    model = torch.compile(nn.Linear(3, 3), backend=counting, fullgraph=True)
    with fast_init():
        model(torch.ones(3))
    model(torch.ones(3))
    assert graphs.count("ran") == 2


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention():
    from torch.nn.attention.flex_attention import flex_attention

    x = torch.randn(1, 2, 8, 16)
    with fast_init():
        inside = flex_attention(x, x, x)
    assert_identical(inside, flex_attention(x, x, x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_orthogonal_in_16_bits_is_the_float32_result_rounded(dtype):
    for shape in (9, 20), (20, 3, 3):
        with fast_init(seed=0):
            narrow = orthogonal_imported_earlier(nn.Parameter(torch.empty(shape, dtype=dtype)), 0.7)
        with fast_init(seed=0):
            assert_identical(narrow, nn.init.orthogonal_(torch.empty(shape), gain=0.7).to(dtype))
    with pytest.raises(NotImplementedError):
        nn.init.orthogonal_(narrow)


def test_a_draw_is_a_constant_to_autograd():
    x = torch.ones(4, requires_grad=True)
    with fast_init():
        y = x * 2
        y[:2].normal_()
    y.sum().backward()
    assert x.grad.tolist() == [0, 0, 2, 2]
