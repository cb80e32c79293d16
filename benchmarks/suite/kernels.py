"""The kernels, through the NumPy interface."""

from functools import partial

import numpy as np

import initfast

from .cases import DTYPES, KEY, small_shapes

FILLS = {
    "uniform": partial(initfast.uniform, -1.0, 1.0),
    "normal": initfast.normal,
    "truncated": initfast.truncated_normal,
    "tail": partial(initfast.truncated_normal, cut=(1, np.inf)),
    "ones": initfast.ones,
}


class Kernels:
    params = (tuple(FILLS), DTYPES)
    param_names = ("distribution", "dtype")

    def setup(self, distribution, dtype):
        self.out = initfast.ones(2**24, dtype=dtype)

    def time_one_thread(self, distribution, dtype):
        FILLS[distribution](out=self.out, rng=KEY, threads=1)


class Sizes:
    """From 16 values to 4 GB, through the points where threads and streaming stores begin."""

    params = (16, 2**12, 2**14, 2**15, 2**16, 2**20, 2**23, 2**24, 2**26, 2**30)
    param_names = ("values",)

    def setup(self, values):
        self.out = initfast.ones(values)

    def time_touched(self, values):
        initfast.normal(out=self.out, rng=KEY)

    def time_fresh(self, values):
        initfast.normal(size=values, rng=KEY)

    def peakmem_touched(self, values):
        initfast.truncated_normal(out=self.out, rng=KEY)


class Layouts:
    params = ("transposed", "channels-last", "narrow columns", "column shard")
    param_names = ("layout",)

    def setup(self, layout):
        memory = initfast.ones(9 * 2**21)
        self.options = {
            "transposed": {"out": memory.reshape(4096, -1).T},
            "channels-last": {"out": memory.reshape(-1, 3, 3, 1024).transpose(0, 3, 1, 2)},
            "narrow columns": {"out": memory.reshape(-1, 4)[:, :3]},
            "column shard": {
                "out": memory.reshape(-1, 1024),
                "size": (memory.size // 1024, 5003),
                "region": np.s_[:, 77:1101],
            },
        }[layout]

    def time_normal(self, layout):
        initfast.normal(rng=KEY, **self.options)

    def peakmem_normal(self, layout):
        initfast.normal(rng=KEY, **self.options)


def time_thousands_of_small_tensors():
    for layer, shape in enumerate(small_shapes()):
        initfast.he_normal(shape, rng=KEY.child(layer))


def timeraw_import():
    return "import initfast", "import numpy"
