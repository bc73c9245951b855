#!/usr/bin/env bash
# Installs APEX beside the PyTorch of a GPU machine, then runs the named parts.
#
#   scripts/gpu_check.sh RESULTS_FOLDER [PART...]     (default: tests launch)
#
# The part `all` runs every other one, in about 35 minutes.
#
# WHEELS names a folder with APEX's wheel and any missing dependency, for a machine with no network.
# Nothing here changes a GPU's settings.
set -uo pipefail
cd "$(dirname "$0")/.."
results=${1:?usage: gpu_check.sh RESULTS_FOLDER [PART...]}
shift
mkdir -p "$results"

site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
install=(python -m pip install --quiet --no-compile --target "$site")
if [ -n "${WHEELS:-}" ]; then
    "${install[@]}" --no-index --no-deps "$WHEELS"/*.whl || exit
else
    "${install[@]}" --no-deps . cffi pycparser msgspec lz4 zstandard || exit
fi
export PYTHONPATH=$site PYTHONUNBUFFERED=1

status=0
bench() {
    timeout "$1" python -m apex_gpu bench "${@:2}" --json "$results/$part.json"
}
picture() {
    echo '["run_for", {"seconds": 22}]' | timeout 90 python -m apex_gpu run -- \
        python -m apex_gpu.bench.programs.worker .core:transformer_training '{}' &
    timeout 60 python scripts/dashboard_picture.py "$results/dashboard.svg" --seconds 18
    wait $!
}
run_part() {
    case $part in
    tests) timeout 200 python -m pytest -n 12 -q -raP --tb=short -p no:benchmark tests/gpu ;;
    launch) bench 60 launch --contenders preload,run,observe ;;
    headline) bench 400 programs --only launch-bound --rounds 3 --seconds 0.55 --warm-up 0.9 \
        --contenders plain-again,submit,submit+blas,preload,run,malloc,observe,mimalloc,graph ;;
    graphs) bench 500 programs --only launch-bound --contenders run,graphs,graph,compile \
        --processes 20 --rounds 3 --seconds 0.3 --warm-up 0.9 ;;
    architectures) bench 400 architectures ;;
    whole) bench 400 whole ;;
    never-slower) bench 200 programs --only never-slower,start-up --contenders plain-again,run \
        --rounds 5 --seconds 0.2 --warm-up 0.8 ;;
    untuned) bench 300 programs --only untuned --contenders plain-again,run --rounds 4 --seconds 0.4 ;;
    accuracy) bench 200 accuracy ;;
    memory) bench 200 memory ;;
    scheduler) bench 200 scheduler --rounds 3 --seconds 0.1 --warm-up 14 ;;
    endurance) bench 450 endurance ;;
    picture) picture ;;
    *) echo "no part is called $part" >&2 && return 2 ;;
    esac
}
[ $# -gt 0 ] || set -- tests launch
[ "$1" != all ] || set -- tests launch headline endurance never-slower untuned accuracy graphs \
    architectures whole memory scheduler picture
for part in "$@"; do
    run_part 2>&1 | tee "$results/$part.txt" || status=1
done
exit $status
