#!/usr/bin/env bash
# `ebb gradcheck` reports in both forms, and fails when it has checked nothing.
set -euo pipefail
ebb=$1

"$ebb" gradcheck softplus --device cpu | grep -E '^cpu: [1-9][0-9]* passed, 0 failed$'
"$ebb" gradcheck 'soft?lus' --device cpu --json | python3 -c '
import json, sys
report = json.load(sys.stdin)
assert report["passed"] and report["cases"][0]["case"].startswith("softplus"), report'
if "$ebb" gradcheck no_such_op --device cpu; then exit 1; fi
if "$ebb" gradcheck softplus --device no_such_device; then exit 1; fi
