#!/usr/bin/env bash
# bash bench/gpu.sh [STAGE] [FOLDER]
#
# The GPU tests and benchmarks. Each stage takes under eight minutes, and without one they all run in turn.
# Results go to FOLDER, or to bench/results.
#
#   wheels     beforehand, with a network: fetch to build/wheels what a plain PyTorch image lacks
#   tests      the GPU tests
#   sweep      every attention, xformers included, up to 1,000,000 variates
#   compiled   the same for the whole model under torch.compile
#   peers      other implementations, in bf16 and in fp32
#   fit        a whole default fit
#
# REHEARSE=1 runs a stage briefly, with or without a GPU, to show that nothing is missing.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$(command -v python || command -v python3)

stage_wheels() {
    rm -rf build/wheels
    "$python" -m pip download --quiet --no-deps --only-binary=:all: --dest build/wheels \
        --python-version 3.12 --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 \
        cyclopts attrs docstring-parser rich-rst openpyxl et-xmlfile babel chardet xformers==0.0.35 \
        nvidia-cuda-runtime-cu12 iTransformer beartype gateloop-transformer hyper-connections \
        rotary-embedding-torch torch-einops-utils
}

stage_tests() {
    "$python" -m pytest -q -m gpu tests/test_gpu.py
}

stage_sweep() {
    "$python" -m bench.scaling --max-variates 1000000 --factor 4 --step-seconds 1 --budget "$budget" \
        --precision bf16 fp32 --execution eager --out "$out/scaling-cuda.json"
}

stage_compiled() {
    "$python" -m bench.scaling --max-variates 1000000 --factor 8 --step-seconds 1 --budget "$budget" \
        --only full latent --scope model --precision bf16 --execution compiled --out "$out/scaling-cuda-compiled.json"
}

stage_peers() {
    "$python" -m bench.peers --rounds "$rounds" --precision bf16 --out "$out/peers-cuda.json" &&
        "$python" -m bench.peers --rounds "$rounds" --precision fp32 --out "$out/peers-cuda-fp32.json"
}

stage_fit() {
    rm -f "$out/whole-fit-cuda.json"  # or it would resume from the published figures
    "$python" -m bench.whole_fit --variates "${variates[@]}" --out "$out/whole-fit-cuda.json"
}

stages=(tests sweep compiled peers fit)
case ${1:-} in
    wheels) stage_wheels; exit ;;
    tests | sweep | compiled | peers | fit) stages=("$1"); shift ;;
esac

# Unpacked, not installed, so that the machine's own environment stays as it is.
rm -rf build/site
for wheel in build/wheels/*.whl; do
    if [ -f "$wheel" ]; then "$python" -m zipfile --extract "$wheel" build/site; fi
done
export PYTHONPATH=$PWD:$PWD/variants:$PWD/build/site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1

if [ -n "${REHEARSE:-}" ]; then
    out=${1:-build/rehearsal} budget=150 rounds=1 variates=(8)
else
    out=${1:-bench/results} budget=400 rounds=30 variates=(22 322 862)
    "$python" -c "from inverter.devices import choose_device; choose_device('cuda')"
fi

status=0
for stage in "${stages[@]}"; do
    "stage_$stage" || status=$?
done
exit $status
