#!/usr/bin/env bash
# Runs the GPU tests, part of them again under compute-sanitizer, and the GPU timings.
# Needs initfast[cuda,test], CUDA builds of torch and CuPy, megatron-core and the CUDA toolkit.
set -euo pipefail
cd "$(dirname "$0")/.."

python -m pytest -q -m gpu tests/cuda tests/test_docs.py
for tool in memcheck racecheck; do
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" --error-exitcode 1 \
        --kernel-name kne=fill --report-api-errors no \
        python -m pytest -q -m gpu tests/cuda -k "any_view_of_a_tensor or (every_kernel and normal)"
done
python -m benchmarks.compare gpu
