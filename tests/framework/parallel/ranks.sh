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

# ends_with TEXT COMMAND...: the job must fail by itself, and say why.
ends_with() {
  local output status=0
  output=$(MPIEXEC_TIMEOUT=120 "${@:2}" 2>&1) || status=$?
  ((status != 0)) && [[ $output == *"$1"* && $output != *MPIEXEC_TIMEOUT* ]] && return
  echo "'${*:2}' ended with status $status, and should have failed with '$1':" "$output"
  return 1
}

if [[ $2 == cpu ]]; then
  ends_with "signal 9" mpirun -n 2 "$program" --test-suite=killed
  ends_with "time limit" mpirun -n 2 "$program" --test-suite=stalled
  passes mpirun -n 3 "$program" --test-suite=host
  passes mpirun -n 3 "$program" --test-suite=world
  exit
fi

[[ -n ${EBB_REQUIRE_GPU:-} ]] || nvidia-smi -L >/dev/null 2>&1 || exit 77
export EBB_RANK_DEVICE=gpu:0
if [[ $2 == nccl ]]; then
  passes two_nccl_ranks "$program" --test-suite=world
  ends_with "has no valid values" two_nccl_ranks "$program" --test-suite=abandoned
else
  passes mpirun -n 2 "$program" --test-suite=world
fi
