from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

core = Extension(
    "initfast._core",
    sources=["initfast/_core.pyx", *sorted(glob("csrc/*.c"))],
    depends=glob("csrc/**/*.h", recursive=True),
    include_dirs=["csrc"],
    # These follow the user's CFLAGS, so that none of those can change a weight.
    extra_compile_args=[
        "-std=gnu11",
        "-O3",
        "-g0",
        "-fno-fast-math",
        "-ffp-contract=off",
        "-fno-math-errno",
        "-fno-trapping-math",
        "-fvisibility=hidden",
        "-pthread",
    ],
    extra_link_args=["-pthread"],
    libraries=["m"],
)
repeats = Extension(
    "initfast._repeats", ["initfast/_repeats.pyx"], extra_compile_args=core.extra_compile_args
)

setup(ext_modules=cythonize([core, repeats], build_dir="build"))
