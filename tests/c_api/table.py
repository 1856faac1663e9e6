#!/usr/bin/env python3
"""Checks that the C library exports its header and no more, and that it has each op of C++.

Usage: table.py LIBRARY FUNCTIONS_HEADER
"""

import re
import subprocess
import sys
from pathlib import Path

from binding import Binding, ctypes_type

ROOT = Path(__file__).resolve().parents[2]
# These take or give C++ objects of the user's own.
ONLY_IN_CPP = {"custom_op.h", "cell.h", "eigen.h"}


def faults_of(library, header):
    ebb = Binding(library, header)
    listing = subprocess.check_output(["nm", "--defined-only", "--dynamic", library], text=True)
    exported = set(re.findall(r"^\w+ \w (\w+)", listing, flags=re.M))
    declared = {*ebb.signatures, "ebb_last_error", "ebb_version"}
    yield from (f"{name} is not both declared and exported" for name in exported ^ declared)

    headers = [path for path in ROOT.glob("*/include/ebb/*.h") if path.name not in ONLY_IN_CPP]
    text = "\n".join(path.read_text() for path in headers)
    text = re.sub(r"^namespace detail \{.*?^\}  // namespace detail", "", text, flags=re.M | re.S)
    ops = re.findall(
        r"^(?:Expr|Sorted|SignedLogarithm|\w+Factors|Eigensystem|std::vector<Expr>) (\w+)\(",
        text,
        re.M,
    )
    yield from (f"{op} has no row in functions.txt" for op in ops if f"ebb_{op}" not in declared)

    for name, types in ebb.signatures.items():
        status = getattr(ebb.library, name)(*(ctypes_type(each)() for each in types))
        if status not in (2, 3) or not ebb.library.ebb_last_error().startswith(name.encode()):
            yield f"{name} does not refuse null arguments"
    print(f"{len(declared)} functions, {len(set(ops))} ops")


if __name__ == "__main__":
    faults = sorted(faults_of(*sys.argv[1:]))
    print(*faults, sep="\n")
    sys.exit(1 if faults else 0)
