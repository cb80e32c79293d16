#!/usr/bin/env bash
# Installs the last commit from its git URL, and from a wheel with each extra alone, and uses it
# outside the checkout. It needs uv. UV_TORCH_BACKEND=cpu skips CUDA.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

use() { # an extra, then what to install
    uv venv -q --clear --python 3.11 env
    uv pip install -q --python env "${@:2}"
    env/bin/python "$root/tools/use_extra.py" "$1"
}

use none "initfast @ git+file://$root"
git clone -q "$root" source
uv build -q --python 3.11 -o . source
wheel=$(echo initfast-*.whl)
use none "$wheel"
env/bin/python -m initfast
for extra in ml-dtypes plot torch save cuda jax; do
    use "$extra" "${wheel}[$extra]"
done
use keras "${wheel}[keras]" jax # Keras leaves its backend to the user
