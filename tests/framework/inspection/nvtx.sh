#!/usr/bin/env bash
# Checks that a tool which listens to NVTX sees each profiled kernel as a range, and nothing else.
# Arguments: the test program and the listener.
set -euo pipefail

read -ra emulator <<<"${MESON_EXE_WRAPPER:-}"
ranges() {
  NVTX_INJECTION64_PATH=$(realpath "$2") "${emulator[@]}" "$1" --test-case="$3" | grep '^nvtx' || true
}

profiled=$(ranges "$1" "$2" 'a profile counts*')
grep 'push product: .* backward profiler.cc:' <<<"$profiled"
grep 'push update: SGD' <<<"$profiled"
test "$(grep -c push <<<"$profiled")" = "$(grep -c pop <<<"$profiled")"
test -z "$(ranges "$1" "$2" 'anomaly mode changes no*')"
