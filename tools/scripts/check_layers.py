"""Checks that the library's folders depend one way.

A file may include the private headers of its own folder, and of those before it in LAYERS.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

LAYERS = {
    "devices": """base primitives cpu cpu/simd cpu/spectral cpu/kernels cpu/programs cpu/products
        cpu/extensions cpu/convolution cuda/runtime cuda/kernels cuda/codegen cuda/tuning
        cuda/cublas cuda/cudnn cuda/cufft cuda/cusolver
        cuda memory context sharding sharding/collectives""",
    "framework": """model ir batching passes planner runtime graph files formats replicas
        checkpoints training data parallel inspection""",
    "nodes": """rules elementwise shape reductions products spatial attention losses layers
        custom optimizers checking onnx onnx/export
        pretrained/files pretrained/text pretrained/families pretrained""",
}
ORDER = [f"{top}/{name}" for top, names in LAYERS.items() for name in names.split()]

# Of the graph, ops see only what records.
GRAPH_FOR_NODES = {"grad.h", "recorder.h", "tracer.h"}


def faults_in(path: PurePosixPath, text: str) -> Iterator[str]:
    included = [PurePosixPath(name) for name in re.findall(r'^#include "(.+)"', text, re.M)]
    folder = str(path.parent)
    if "include" in path.parts:
        yield from (f"a public header includes {header}" for header in included)
        return
    if folder not in ORDER:
        yield "its folder is not in LAYERS"
        return
    for header in included:
        if header.name == "kernel_headers.h":  # generated, and holds only the text of headers
            continue
        if str(header.parent) not in ORDER[: ORDER.index(folder) + 1]:
            yield f"includes {header}, which is not in an earlier folder"
        hidden = str(header.parent) == "framework/graph" and header.name not in GRAPH_FOR_NODES
        if path.parts[0] == "nodes" and hidden:
            yield f"includes {header}, which is not for ops"


def main() -> int:
    root = Path(__file__).resolve().parents[2]
    faults = [
        f"{path.relative_to(root)}: {fault}"
        for top in LAYERS
        for path in sorted((root / top).rglob("*"))
        if path.suffix in {".cc", ".h", ".cu", ".cuh"}
        for fault in faults_in(PurePosixPath(path.relative_to(root)), path.read_text())
    ]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
