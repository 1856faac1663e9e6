#!/usr/bin/env bash
# Usage: ranks.sh PROGRAM cpu|gpu|nccl. Runs the suites of ranks.cc under mpirun.
set -euo pipefail
# shellcheck source=tests/framework/parallel/launch.sh
source "$(dirname -- "$0")/launch.sh"
program=$1

# passes COMMAND...: the ranks' reports are mixed up, so they are shown only on failure.
passes() {
  local output
  output=$("$@" 2>&1) && [[ $output == *"SUCCESS!"* ]] && return
  echo "$output"
  return 1
}

# ends_with SUITE TEXT: the job must fail by itself, and say why.
ends_with() {
  local output status=0
  output=$(timeout 120 mpirun -n 2 "$program" --test-suite="$1" 2>&1) || status=$?
  ((status != 0 && status != 124)) && [[ $output == *"$2"* ]] && return
  echo "the suite '$1' ended with status $status, and should have failed with '$2':" "$output"
  return 1
}

if [[ $2 == cpu ]]; then
  ends_with killed "signal 9"
  ends_with stalled "time limit"
  passes mpirun -n 3 "$program" --test-suite=host
  passes mpirun -n 3 "$program" --test-suite=world
  exit
fi

[[ -n ${EBB_REQUIRE_GPU:-} ]] || nvidia-smi -L >/dev/null 2>&1 || exit 77
export EBB_RANK_DEVICE=gpu:0
if [[ $2 == nccl ]]; then
  passes two_nccl_ranks "$program" --test-suite=world
else
  passes mpirun -n 2 "$program" --test-suite=world
fi
