#!/usr/bin/env bash
# The test suite on the GPU, then the GPU benchmark, which runs even if a test failed.
# docs/gpu.md lists what to install.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

status=0
python -m pytest --device cuda -n 4 || status=$?
python benchmarks/run.py --device cuda || status=$?
exit $status
