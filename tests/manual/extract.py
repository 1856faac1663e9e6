#!/usr/bin/env python3
"""Turns each block of C++ in the README and docs/ into a test case.

Usage: extract.py OUTPUT DEPFILE [PAGE_TO_LEAVE_OUT...]

A block with a main function is a program. Any other runs within its page's struct of pages.h, which
has the names that the block takes for granted. One with the comment "// throws" must do so.
A comment on the line before a block changes that:

    <!-- continued -->           it goes on from the block before it
    <!-- not run: REASON -->     it is compiled, and skipped
    <!-- from PATH -->           it is not compiled here, but must be part of that file

A block of C can have only the last of these, and is passed over without it.
"""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^(?:<!-- (.*?) -->\n)?```(?:cpp|c\+\+|(?<=-->\n```)c)\n((?s:.*?))^```", re.M)
INCLUDE = re.compile(r"^#include.*", re.M)
# From a first line at the margin to the closing brace, on that line or at the margin.
BODY = r"\{(?:.*\};?$|(?s:.*?)^\};?$)"
FUNCTION = (
    rf"^(?:\w[\w:<>,*& ]*[ *&]\w+\([^;{{]*\) (?:const )?|(?:struct|class) \w+ [^;{{=]*){BODY}"
)
DEFINITION = re.compile(rf"^template .*\n{FUNCTION}|{FUNCTION}", re.M)


@dataclass
class Case:
    page: Path
    line: int
    is_run: bool
    blocks: list[tuple[int, str]] = field(default_factory=list)


def read_cases(page: Path) -> list[Case]:
    text = page.read_text()
    cases: list[Case] = []
    for match in BLOCK.finditer(text):
        note, code = match[1] or "", match[2]
        line = text.count("\n", 0, match.start(2)) + 1
        if note.startswith("from "):
            if "".join(code.split()) not in "".join((ROOT / note[5:]).read_text().split()):
                sys.exit(f"{page}:{line}: this is not in {note[5:]}")
            continue
        if note != "continued":
            cases.append(Case(page, line, not note.startswith("not run")))
        cases[-1].blocks.append((line, code))
    return cases


def to_cpp(case: Case, number: int, structs: set[str]) -> str:
    outside, members, statements = "", "", ""
    is_program = any("int main(" in code for _, code in case.blocks)
    for line, block in case.blocks:
        code = INCLUDE.sub("", block)
        if is_program:
            outside += f'#line {line} "{case.page}"\n{code}'
            continue
        for match in DEFINITION.finditer(code):
            first = line + code.count("\n", 0, match.start())
            placed = f'#line {first} "{case.page}"\n{match[0]}\n'
            if match[0].startswith("template"):
                outside += placed
            else:
                members += placed
        rest = DEFINITION.sub(lambda match: "\n" * match[0].count("\n"), code)
        statements += f'#line {line} "{case.page}"\n{rest}'
    if is_program:
        # Only main itself may end without a return.
        program = r"int main\(\)((?s:.*))\}"
        outside = re.sub(program, r"int program()\1 return 0; }", outside)
        statements = "CHECK(program() == 0);"

    base = "".join(word.title() for word in re.split(r"[-_]", case.page.stem)) + "Page"
    check = "CHECK_THROWS_AS(run(), ebb::Error)" if "// throws" in statements else "run()"
    name = f"the code at {case.page.name}:{case.line} runs"
    return f"""namespace manual::case_{number} {{
{outside}
struct Block : {base if base in structs else "Page"} {{
{members}
void run() {{
{statements}
}}
}};
TEST_CASE_FIXTURE(Block, "{name}" * doctest::skip({str(not case.is_run).lower()})) {{ {check}; }}
}}
"""


def main() -> None:
    output, depfile, *left_out = sys.argv[1:]
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    cases = [case for page in pages if page.name not in left_out for case in read_cases(page)]
    header = ROOT / "tests/manual/pages.h"
    structs = set(re.findall(r"^struct (\w+)", header.read_text(), flags=re.M))
    includes = {line for case in cases for _, code in case.blocks for line in INCLUDE.findall(code)}
    parts = ['#include "tests/manual/pages.h"', *sorted(includes)]
    parts += [to_cpp(case, number, structs) for number, case in enumerate(cases)]
    Path(output).write_text("\n".join(parts))
    inputs = [str(path).replace(" ", "\\ ") for path in [ROOT / "docs", header, *pages]]
    Path(depfile).write_text(f"{output}: {' '.join(inputs)}\n")


if __name__ == "__main__":
    main()
