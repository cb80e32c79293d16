#!/usr/bin/env bash
# Runs the tests and digests from the sdist, on the oldest and newest versions that are declared.
#
#     tools/check_versions.sh [lowest] [newest] [free-threaded] [-- pytest's arguments]
#
# It needs uv, which fetches any Python that is missing. UV_TORCH_BACKEND=cpu skips CUDA.
set -euo pipefail
cd "$(dirname "$0")/.."

sets=()
while [[ $# -gt 0 && $1 != -- ]]; do
    sets+=("$1")
    shift
done
[[ ${#sets[@]} -gt 0 ]] || sets=(lowest newest free-threaded)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
uv build -q --sdist -o "$work"

for name in "${sets[@]}"; do
    mkdir "$work/$name"
    cd "$work/$name"
    tar -xf ../*.tar.gz --strip-components 1
    touch pins.txt
    wanted=(-e ".[test]") left_out=()
    case $name in
    lowest)
        python=3.11
        grep -oE '\b(numpy|ml_dtypes|torch|safetensors|jax|keras)>=[0-9.]+' pyproject.toml |
            tr '>' '=' >pins.txt
        ;;
    newest) python=3.14+gil ;;
    free-threaded)
        # transformers, which the torch tests need, and Flax depend on packages with no such wheels.
        python=3.14t
        wanted=(-e ".[torch,jax,keras,plot]" hypothesis mpmath pytest pytest-xdist scikit-learn)
        left_out=(--ignore=tests/{torch,cuda,test_docs.py,test_examples.py})
        ;;
    *) echo "there is no set of versions called $name" >&2 && exit 2 ;;
    esac
    uv venv -q --python "$python"
    source .venv/bin/activate
    uv pip install -q -c pins.txt "${wanted[@]}"
    uv pip install -q --no-deps timm
    echo "== $name: $(python -VV)"
    uv pip freeze -q | grep -E '^(numpy|torch|jax|keras|transformers)=='
    python tools/use_extra.py torch
    OMP_WAIT_POLICY=passive pytest -q -n auto --maxprocesses 4 "${left_out[@]}" "${@:2}"
    deactivate
done
