#!/usr/bin/env bash
# Builds initfast in .venv, installs what the tests need, and runs them. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

python3 -m venv .venv
source .venv/bin/activate
install() { pip install -q -c tools/constraints.txt "$@"; }
# torch's CPU build is gigabytes smaller. Where that page cannot be reached, pip goes on without it.
install --no-deps --retries 1 --timeout 20 -f https://download.pytorch.org/whl/cpu/torch/ torch
install -e ".[test]"
install --no-deps timm # the tests need none of the torchvision that it asks for
export OMP_WAIT_POLICY=passive # or each worker's idle threads would spin on the others' cores
pytest -q -n auto --maxprocesses 4 "$@"
