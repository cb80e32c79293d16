"""Time initfast beside the installed peers, and print Markdown tables."""

import argparse
import os

import initfast

from . import core, drop_ins
from .table import heading, installed

os.environ.setdefault("KERAS_BACKEND", "jax")
suites = [core, drop_ins]
if torch := installed("torch"):
    from . import cuda, models, pytorch, width

    suites += [pytorch, models, width, *[cuda] * torch.cuda.is_available()]
if installed("jax"):
    from . import jax_flax

    suites.append(jax_flax)
sections = {section.__name__: section for suite in suites for section in suite.SECTIONS}
parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; all by default")
chosen = parser.parse_args().sections or list(sections)
if unknown := set(chosen) - set(sections):
    parser.error(f"unknown sections: {', '.join(unknown)}")

initfast.show_config()
for name in chosen:
    heading(str(sections[name].__doc__))
    sections[name]()
