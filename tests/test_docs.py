"""Every example in the docstrings and the manual runs."""

import doctest
import importlib
import inspect
import os
import pkgutil
import re

import numpy as np
import pytest
import torch
from scipy import stats

import initfast
import initfast.jax
import initfast.torch

from .support import LOOPBACK, ROOT, import_flax, run_python

MODULES = [m.name for m in pkgutil.walk_packages(initfast.__path__, "initfast.")]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ONE_RANK = {
    "RANK": "0",
    "LOCAL_RANK": "0",
    "WORLD_SIZE": "1",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "0",
}


def snippets(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def test_docstring_examples():
    os.environ.setdefault("KERAS_BACKEND", "jax")
    names = {"initfast": initfast, "np": np, "torch": torch}
    modules = [
        initfast,
        *(importlib.import_module(name) for name in MODULES if not re.search("cuda|cupy", name)),
    ]
    results = [doctest.testmod(module, extraglobs=names) for module in modules]
    written = sum(path.read_text().count(">>> ") for path in ROOT.glob("initfast/**/*.py"))
    assert sum(result.attempted for result in results) == written
    assert sum(result.failed for result in results) == 0


def test_public_names_have_docstrings():
    for package in initfast, initfast.random, initfast.torch, initfast.jax:
        public = [getattr(package, name) for name in package.__all__]
        assert [item for item in filter(callable, public) if not inspect.getdoc(item)] == []


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.gpu] * (page.stem == "cuda"))
        for page in PAGES
        if snippets(page)
    ],
)
def test_manual_snippets(page, tmp_path):
    if "from flax" in snippets(page):
        import_flax()
    environment = (
        os.environ
        | LOOPBACK
        | ONE_RANK
        | {"MPLBACKEND": "agg", "KERAS_BACKEND": "jax", "DS_ACCELERATOR": "cpu"}
    )
    output = run_python(snippets(page) + "print('reached the end')", cwd=tmp_path, env=environment)
    assert output.endswith("reached the end\n")


def test_links_lead_somewhere():
    for page in [*PAGES, ROOT / "CONTRIBUTING.md"]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, (page.name, anchor)


def test_the_classic_lines_and_their_translations_agree():
    rows = re.findall(
        r"^\| `(np\..*)` \| `(.*)` \|$", (ROOT / "docs/numpy.md").read_text(), re.MULTILINE
    )
    names = {"np": np, "initfast": initfast, "n_in": 900, "n_out": 300}
    assert len(rows) == 6
    for line, translation in rows:
        np.random.seed(0)  # noqa: NPY002
        theirs, ours = eval(line, names), eval(translation[:-1] + ", rng=np.random)", names)
        assert ours.shape == theirs.shape
        assert stats.ks_2samp(ours.ravel(), theirs.ravel()).pvalue > 1e-3
