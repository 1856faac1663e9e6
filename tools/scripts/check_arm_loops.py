"""Fails unless the inner loops of the Arm kernels multiply and add vectors, with no spill.

Usage: check_arm_loops.py BUILD_FOLDER
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# What is checked: its library, its functions and the instruction that does their work.
KERNELS = {
    "products, convolutions": ("neon", r"multiply_(packed_)?panel<", "fmla"),
    "dot products": ("neon", r"multiply_by_dots<", "fmla"),
    "sums of rows": ("neon", r"multiply_by_rows<", "fmla"),
    "depthwise convolutions": ("neon", r"apply_filters<|learn_from_row<", "fmla"),
    "fused programs": ("neon", r"run_steps<", "fmla"),
    "coded weights": ("neon", r"CodedDots<.*::multiply<", "fmla"),
    "quantized weights": ("neon_byte_dots", r"CodedDots<.*::multiply<", "sdot"),
    "products in bf16": ("neon_pair_product", r"multiply_(packed_)?panel<float", "bfdot"),
}
FUNCTION = re.compile(r"^[0-9a-f]+ <(.+)>:\n((?: .*\n)+)", re.M)
INSTRUCTION = re.compile(r"^ *([0-9a-f]+):\t(.*)$", re.M)
BRANCH = re.compile(r"(?:b|b\.\w+|[ct]bn?z)\t(?:\w+, )?(?:#\d+, )?([0-9a-f]+) <")
VECTOR_ON_STACK = re.compile(r"(?:ld|st)\w+\t[{qds].*\[sp")


@dataclass
class Loop:
    function: str
    code: list[str]

    def count(self, pattern: str | re.Pattern[str]) -> int:
        return sum(bool(re.match(pattern, line)) for line in self.code)


def inner_loops(library: Path) -> Iterator[Loop]:
    """Those that hold no other loop, and call nothing."""
    listing = subprocess.check_output(
        ["aarch64-linux-gnu-objdump", "-dC", "--no-show-raw-insn", library], text=True
    )
    for function, body in FUNCTION.findall(listing):
        code = [(int(address, 16), text) for address, text in INSTRUCTION.findall(body)]
        barrier = -1
        for address, text in code:
            branch = BRANCH.match(text)
            start = int(branch[1], 16) if branch else address + 1
            if barrier < start <= address:
                yield Loop(function, [line for at, line in code if start <= at <= address])
            if start <= address or text.startswith(("bl", "ret")):
                barrier = address


def main() -> int:
    folder = Path(sys.argv[1], "devices/cpu")
    libraries = {library for library, _, _ in KERNELS.values()}
    loops_of = {name: list(inner_loops(folder / f"libebb_{name}.a")) for name in libraries}
    status = 0
    for name, (library, functions, instruction) in KERNELS.items():
        work = instruction + r"\tv\d+\.(4s|2d)"
        loops = [
            loop
            for loop in loops_of[library]
            if re.search(functions, loop.function) and loop.count(work)
        ]
        spilling = [loop for loop in loops if loop.count(VECTOR_ON_STACK)]
        if not loops or spilling:
            status = 1
            print(f"FAILED: {name}: {len(spilling)} of {len(loops)} loops spill")
            for loop in spilling:
                print(f"  {loop.count(VECTOR_ON_STACK)} of {len(loop.code)} in {loop.function}")
            continue
        largest = max(loops, key=lambda loop: loop.count(work))
        print(
            f"{name}: {len(loops)} loops with no spill; the largest has {largest.count(work)} "
            f"{instruction} in {len(largest.code)} instructions"
        )
    return status


if __name__ == "__main__":
    sys.exit(main())
