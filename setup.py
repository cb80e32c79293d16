import shutil
import sys
from glob import glob
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

if sys.platform == "win32":
    sys.exit("initfast needs POSIX threads and GNU C, so on Windows install it under WSL.")

binding = Extension(
    "initfast._engine.binding",
    sources=["initfast/_engine/binding.pyx", *sorted(glob("csrc/*/*.c"))],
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
    libraries=["m", "dl"],
)


class BuildWithCudaHeaders(build_ext):
    """The CUDA kernels are compiled at run time, so their headers go into the package."""

    def run(self) -> None:
        super().run()
        copies = Path(self.get_ext_fullpath(binding.name)).parent / "cuda/csrc"
        shutil.rmtree(copies, ignore_errors=True)
        shutil.copytree("csrc", copies, ignore=shutil.ignore_patterns("*.c", "cpu", "matrix"))


setup(
    ext_modules=cythonize([binding], build_dir="build"),
    cmdclass={"build_ext": BuildWithCudaHeaders},
)
