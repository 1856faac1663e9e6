"""Counts the doctest cases in Meson's testlog.json, and names those that were skipped."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
SUMMARY = re.compile(r"test cases: +\d+ \| +(\d+) passed \| +(\d+) failed \| +(\d+) skipped")


@dataclass
class Outcome:
    passed: int = 0
    failed: int = 0
    skipped: list[str] = field(default_factory=list)


def list_cases(run: dict[str, Any], *flags: str) -> Counter[str]:
    listing = subprocess.run(
        [*run["command"], "--list-test-cases", *flags],
        env=os.environ | run["env"],
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    lines = COLOUR.sub("", listing.stdout).splitlines()
    return Counter(line for line in lines if not line.startswith("[doctest]"))


def outcome_of(run: dict[str, Any]) -> Outcome:
    """A program that prints no doctest summary counts as one case."""
    if run["result"] == "SKIP":
        return Outcome(skipped=["the whole program"])
    succeeded = run["result"] in ("OK", "EXPECTEDFAIL")
    summaries = SUMMARY.findall(COLOUR.sub("", run.get("stdout") or ""))
    if not summaries:
        return Outcome(passed=int(succeeded), failed=int(not succeeded))
    passed, failed, not_run = map(int, summaries[-1])
    # A program can fail after its cases pass, as when a sanitizer finds a leak.
    outcome = Outcome(passed, 0 if succeeded else max(failed, 1))
    # doctest's own count of skipped cases includes those that a filter leaves out.
    if not_run:
        outcome.skipped = list((list_cases(run, "--no-skip") - list_cases(run)).elements())
    return outcome


def main() -> int:
    passed = failed = skipped = 0
    for line in Path(sys.argv[1]).read_text(encoding="utf-8").split("\n"):
        if not line:
            continue
        run = json.loads(line)
        outcome = outcome_of(run)
        for case in outcome.skipped:
            print(f"skipped in {run['name']}: {case}")
        if outcome.failed:
            print(f"failed: {run['name']} ({run['result']}, exit status {run['returncode']})")
        passed += outcome.passed
        failed += outcome.failed
        skipped += len(outcome.skipped)
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
    return 1 if failed or not passed + skipped else 0


if __name__ == "__main__":
    sys.exit(main())
