"""initfast.jax beside JAX's own initializers, on the CPU."""

from functools import partial
from typing import Any

import jax
from jax.nn import initializers as stock

import initfast.jax as ours

from .table import installed, row


def jax_initializers() -> None:
    """JAX: a new 256 MB float32 array under jit, then a Flax transformer of 117M parameters"""
    key = jax.device_put(jax.random.key(0), jax.devices("cpu")[0])

    def waited_for(init: Any) -> Any:
        return lambda: init(key).block_until_ready()

    for name in "uniform", "normal", "he_normal":
        inits = (partial(getattr(module, name)(), shape=(8192, 8192)) for module in (ours, stock))
        ours_job, stock_job = (waited_for(jax.jit(init)) for init in inits)
        row(name, ours_job, {"JAX": stock_job}, 8192**2)
    ours_job, stock_job = (
        waited_for(partial(m.he_normal(), shape=(16, 16))) for m in (ours, stock)
    )
    row("he_normal, 16x16, eager", ours_job, {"JAX": stock_job})
    if not installed("flax"):
        return
    from flax import linen

    class Transformer(linen.Module):
        module: Any

        @linen.compact
        def __call__(self, tokens: Any) -> Any:
            init = self.module.lecun_normal()
            x = linen.Embed(42000, 768, embedding_init=self.module.normal(0.02))(tokens)
            for _ in range(12):
                x += linen.MultiHeadDotProductAttention(12, kernel_init=init)(linen.LayerNorm()(x))
                hidden = linen.Dense(3072, kernel_init=init)(linen.LayerNorm()(x))
                x += linen.Dense(768, kernel_init=init)(linen.gelu(hidden))
            return x

    def init_model(module: Any, wrap: Any, cold: bool) -> Any:
        init = wrap(Transformer(module).init)

        def job() -> None:
            if cold:
                jax.clear_caches()
            jax.block_until_ready(init(key, jax.numpy.zeros((1, 8), int)))

        return job

    for how, wrap in ("eager", partial), ("jit", jax.jit):
        for when, cold in ("compilation included", True), ("compiled", False):
            rivals = {"JAX": init_model(stock, wrap, cold)}
            row(f"Flax init, {how}, {when}", init_model(ours, wrap, cold), rivals)


SECTIONS = [jax_initializers]
