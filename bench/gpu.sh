#!/usr/bin/env bash
# The GPU tests and the GPU sweep, xformers included. Results go to the folder given, or to bench/results.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH=.:variants
out=${1:-bench/results}

python -c "import sys, torch; torch.cuda.is_available() or sys.exit('No CUDA device was found.')"
status=0
python -m pytest -q -m gpu || status=$?
python -m bench.scaling --factor 4 --step-seconds 0.5 --precision fp32 bf16 --execution eager --out "$out/scaling-cuda.json"
python -m bench.scaling --factor 4 --step-seconds 0.5 --precision bf16 --execution compiled --only full --scope model \
    --out "$out/scaling-cuda-compiled.json"
python -m bench.peers --out "$out/peers-cuda.json"
exit $status
