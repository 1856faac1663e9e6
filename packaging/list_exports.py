#!/usr/bin/env python3
"""Writes a linker's version script that exports what the public headers declare, and nothing else.

So no declaration needs a macro. Functions of ebb::detail count if a public header declares them
for its inline code.

Usage: list_exports.py OUTPUT ARCHIVE...
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
IN_EBB = re.compile(r"^[0-9a-f]+ (\w) (_Z(?:T[VIS])?NK?[RO]?3ebb\w+)$", re.M)
TABLE = re.compile(r"^(?:typeinfo name|typeinfo|vtable) for ")


def qualified_name(demangled: str) -> list[str]:
    name = re.sub(r"\[abi:\w+\]|~", "", TABLE.sub("", demangled).split("::operator")[0])
    while (shorter := re.sub(r"<[^<>]*>", "", name)) != name:
        name = shorter
    return name.split("::")


def main() -> None:
    output, *archives = sys.argv[1:]
    headers = [*ROOT.glob("*/include/ebb/*.h"), *ROOT.glob("nodes/*/include/ebb/*.h")]
    text = re.sub(r"//.*", "", "\n".join(path.read_text("utf-8") for path in headers))
    words = set(re.findall(r"\w+", text))
    classes = set(re.findall(r"(?:class|struct) (\w+)(?: final)? [:{]", text))
    opaque = set(re.findall(r"(?:class|struct) (\w+);", text)) - classes
    hidden = "\n".join(re.findall(r"^namespace detail \{$(.*?)^\}(?!;)", text, flags=re.M | re.S))
    details = set(re.findall(r"^\w[^(\n=]* (\w+)\([^{}]*?;", hidden, flags=re.M))
    details |= set(re.findall(r"^(?:class|struct) (\w+) \{", hidden, flags=re.M))

    def is_exported(kind: str, demangled: str) -> bool:
        parts = qualified_name(demangled)
        template_arguments = demangled.split("::operator")[0].partition("<")[2]
        # An inline variable is "unique" to g++, and exporting one would make dlclose do nothing.
        if kind == "u":
            return False
        # Programs have their own copies of inline functions, but not of explicit instantiations.
        if (kind == "W" and not template_arguments) or "detail" in template_arguments:
            return False
        if parts[1:2] == ["detail"] and (kind in "WV" or details.isdisjoint(parts[2:3])):
            return False
        return words.issuperset(parts) and opaque.isdisjoint(parts)

    listing = subprocess.check_output(["nm", "--defined-only", "-g", *archives], text=True)
    kinds = {name: kind for kind, name in IN_EBB.findall(listing)}
    # Some compilers mark tables as W too.
    kinds.update({name: "V" for name in kinds if name.startswith("_ZT")})
    names = sorted(kinds)
    plain = subprocess.check_output(["c++filt", "--no-params"], input="\n".join(names), text=True)
    pairs = zip(names, plain.splitlines(), strict=True)
    lines = [f"    {name};\n" for name, demangled in pairs if is_exported(kinds[name], demangled)]
    Path(output).write_text("{\n  global:\n" + "".join(lines) + "  local:\n    *;\n};\n")


if __name__ == "__main__":
    main()
