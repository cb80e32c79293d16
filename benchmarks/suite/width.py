"""Every function through every interface: each shape in float32, and each dtype on a large one."""

from . import cases

CASES = [(shape, "float32") for shape in cases.SHAPES]
CASES += [("large", dtype) for dtype in cases.DTYPES if dtype != "float32"]


class _Fills:
    param_names = ("function", "case", "way")

    def setup(self, function, case, way):
        shape, dtype = case
        taken = [each for each in cases.SHAPES if cases.takes(function, each)]
        if shape != "large" and shape not in taken:
            raise NotImplementedError  # asv's way to skip
        self.job = self.make_job(function, taken[-1] if shape == "large" else shape, dtype, way)
        self.job()

    def time_fill(self, function, case, way):
        self.job()


class NumPy(_Fills):
    params = (tuple(cases.NUMPY), CASES, cases.MEMORY)
    make_job = staticmethod(cases.numpy_job)


class Torch(_Fills):
    params = (tuple(cases.TORCH), CASES, cases.MEMORY)
    make_job = staticmethod(cases.torch_job)


class Jax(_Fills):
    params = (tuple(cases.JAX), CASES, cases.JAX_MODES)
    make_job = staticmethod(cases.jax_job)


class FourGigabytes:
    params = tuple(f"{face}.{name}" for face, names in cases.FUNCTIONS.items() for name in names)
    param_names = ("function",)
    timeout = 300

    def setup(self, function):
        self.job = cases.four_gigabyte_job(*function.split("."))

    def time_fresh(self, function):
        self.job()

    def peakmem_fresh(self, function):
        self.job()
