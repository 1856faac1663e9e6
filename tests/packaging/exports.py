#!/usr/bin/env python3
"""Checks that libraries export nothing private, and nothing of another library such as std or fmt.

Usage: exports.py LIBRARY...
"""

import re
import subprocess
import sys

PUBLIC = re.compile(r"_Z(?:T[VIS])?NK?[RO]?3ebb")
PUBLIC_IN_C = re.compile(r"ebb_\w+$")
PRIVATE = re.compile(r"\bdetail::|::State\b|::Cells\b")
# What ebb-onnx and public headers' inline code call. An addition here must be kept for good.
FOR_INLINE_CODE = re.compile(
    r"ebb::detail::(\w+_bytes|check_allocation|release|call_cell|(ShardedBytes|NormLayer)::[^:]+"
    r"|list_ops|is_being_listed|state_index|byte_product)$"
)


def faults_of(library: str) -> list[str]:
    scope = "--extern-only" if library.endswith(".a") else "--dynamic"
    listing = subprocess.check_output(["nm", "--defined-only", scope, library], text=True)
    names = re.findall(r"^[0-9a-f]+ \w (\S+)$", listing, flags=re.M)
    plain = subprocess.check_output(["c++filt", "--no-params"], input="\n".join(names), text=True)
    print(f"{library}: {len(names)} symbols")
    public = PUBLIC_IN_C if "libebb-c." in library else PUBLIC
    faults = [] if names else [f"{library} exports nothing"]
    for name, demangled in zip(names, plain.splitlines(), strict=True):
        is_private = PRIVATE.search(demangled) and not FOR_INLINE_CODE.match(demangled)
        if is_private or not public.match(name):
            faults.append(f"{library} exports {demangled}")
    return faults


if __name__ == "__main__":
    found = [fault for library in sys.argv[1:] for fault in faults_of(library)]
    print(*found, sep="\n")
    sys.exit(1 if found else 0)
