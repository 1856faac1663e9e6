#!/usr/bin/env python3
"""Checks the manual's op reference and its tables of names against the public headers."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def read(*patterns: str) -> str:
    return "\n".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))


def spans(markdown: str) -> list[str]:
    return re.findall(r"`([^`\n]+)`", re.sub(r"```.*?```", "", markdown, flags=re.S))


def column(markdown: str, heading: str) -> str:
    """The cells under `heading` in every table that has it."""
    cells: list[str] = []
    for table in re.findall(r"(?:^\|.*\n)+", markdown, flags=re.M):
        rows = [re.split(r"(?<!\\)\|", line) for line in table.splitlines()]
        headings = [cell.strip() for cell in rows[0]]
        if heading in headings:
            cells += [row[headings.index(heading)] for row in rows[2:]]
    return "\n".join(cells)


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def main() -> int:
    headers = re.sub(r"//.*", "", read("*/include/ebb/*.h"))
    private = r"^namespace detail \{.*?^\}  // namespace detail"
    declared = re.findall(
        r"^(?:Expr|Sorted|SignedLogarithm|\w+Factors|Eigensystem|std::vector<Expr>) (\w+)\(",
        re.sub(private, "", read("*/include/ebb/*.h"), flags=re.M | re.S),
        flags=re.M,
    )
    documented = words(" ".join(spans(read("docs/*.md"))))
    tested = words(read("tools/op_table/*.cc", "tests/nodes/**/*.cc", "tests/framework/**/*.cc"))
    faults = [f"{name} is not in the manual" for name in set(declared) - documented]
    faults += [f"{name} is in no test" for name in set(declared) - tested]

    functions = set(re.findall(r"(\w+)\(", headers))
    listed = column(read("docs/ops.md"), "Op") + column(read("docs/names.md"), "Ebb")
    for span in spans(listed):
        calls = set(re.findall(r"(\w+)[(]", span) + re.findall(r"^[a-z]\w*$", span))
        members = set(re.findall(r"(?:\.|::)([a-z]\w*)", span))
        unknown = (calls - functions) | (members - words(headers))
        faults += [f"`{span}` names {name}, which no header declares" for name in unknown]

    print(
        f"{len(set(declared))} functions, {len(spans(listed))} entries", *sorted(faults), sep="\n"
    )
    return 1 if faults or not declared or not listed else 0


if __name__ == "__main__":
    sys.exit(main())
