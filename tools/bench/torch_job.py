"""A process for one measurement of PyTorch. peers.py starts it, and gives it its job.

It prints a JSON line when its imports are done, reads one, and prints the result as another.
"""

import importlib
import json
import sys

import torch_timing


def main() -> None:
    device, threads, *imports = sys.argv[1:]
    for module in imports:
        importlib.import_module(module)
    print(json.dumps({"ready": True}), flush=True)
    if not (line := sys.stdin.readline()):
        return
    job = json.loads(line)
    try:
        torch_timing.configure(device, int(threads))
        measure = torch_timing.time_workload if "mode" in job else torch_timing.survey
        print(json.dumps(measure(device=device, **job)), flush=True)
    except Exception as error:
        print(json.dumps({"error": f"{type(error).__name__}: {error}"[:200]}), flush=True)
        raise


if __name__ == "__main__":
    main()
