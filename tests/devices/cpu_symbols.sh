#!/usr/bin/env bash
# Fails if a library of kernels has code that could run on a processor without its instruction set:
# a function that the linker may share with other files, or one that runs at start-up.
#
# Usage: cpu_symbols.sh LIBRARY...   (each named libebb_SET.a)
set -euo pipefail

status=0
for library; do
  set=${library##*libebb_}
  set=${set%.a}
  symbols=$(nm --demangle --defined-only "$library")
  grep --quiet "$set::routines" <<<"$symbols"
  if grep --extended-regexp ' [TW] ' <<<"$symbols" |
    grep --invert-match --extended-regexp "$set::|__clang_call_terminate"; then
    status=1
  fi
  # Eigen's NEON code sets a constant at start-up, which every 64-bit Arm processor can do.
  if [[ $set != neon ]] && grep _GLOBAL__sub_I <<<"$symbols"; then status=1; fi
done
exit $status
