#!/usr/bin/env bash
# Usage: example.sh PROGRAM threads|mpirun. Trains examples/data_parallel briefly on two replicas,
# which must reach one device's accuracy within 0.01.
set -euo pipefail
# shellcheck source=tests/framework/parallel/launch.sh
source "$(dirname -- "$0")/launch.sh"

[[ -d /usr/share/datasets/fashion-mnist ]] || exit 77
# Without dropout the two runs differ only by rounding, however short they are.
short=("$1" --epochs 1 --samples 2000 --dropout 0)
accuracy() { "$@" | sed -n 's/^test_accuracy=//p'; }

one=$(accuracy "${short[@]}" --devices cpu)
if [[ $2 == threads ]]; then
  two=$(accuracy "${short[@]}" --devices cpu:0,cpu:1)
else
  two=$(accuracy mpirun -n 2 "${short[@]}" --devices cpu)
fi
echo "one device: $one; two replicas: $two"
awk -v one="$one" -v two="$two" 'BEGIN { exit !(one > 0.6 && (one - two) ^ 2 <= 0.01 ^ 2) }'
