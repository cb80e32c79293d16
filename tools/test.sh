#!/usr/bin/env bash
# Builds initfast in .venv, installs what the tests need, and runs them. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

python3 -m venv .venv
source .venv/bin/activate
pip install -q torch==2.13.0 -e ".[test]"
pip install -q --no-deps timm # the tests need none of the torchvision that it asks for
pytest -q "$@"
