#!/usr/bin/env bash
# The test suite on the GPU, then the GPU benchmark, which runs even if a test failed.
# This script has never been run on a GPU. docs/benchmarks.md lists what to install.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

# With no GPU the tests would skip, and that must not look like a pass.
python -c 'import tinygrad_lr as tl; tl.set_default_device("cuda")' || exit

status=0
python -m pytest --device cuda -n 4 || status=$?
python benchmarks/run.py --device cuda || status=$?
exit $status
