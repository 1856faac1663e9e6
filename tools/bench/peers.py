"""PyTorch's side of a comparison: its modes, and a process for each measurement."""

import json
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

PER_SAMPLE = ("tree-lstm", "tagger", "gru-words", "gat", "transitions")


def modes_of(name: str, gpu: bool) -> tuple[str, ...]:
    """Those that a skilled user would try. On a GPU, "compile" includes a CUDA graph."""
    if name == "chain":
        return ("eager",)
    if name in PER_SAMPLE:
        return ("hand-batched",)
    return ("eager", "graph", "compile") if gpu else ("eager", "compile")


class Peer:
    """Imports PyTorch at once, which takes seconds, and then sleeps until it is given its one job.

    So many can start side by side, and no job's memory, first step or crash touches another's.
    """

    def __init__(self, gpu: bool, threads: int, timeout: float, compiles: bool = False) -> None:
        self.timeout = timeout
        self.greeting: dict[str, Any] = {}
        script = Path(__file__).with_name("torch_job.py")
        command = [sys.executable, str(script), "cuda" if gpu else "cpu", str(threads)]
        command += ["torch._inductor.compile_fx"] if compiles else []
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def answer(self, timeout: float) -> dict[str, Any]:
        limit = threading.Timer(timeout, self.process.kill)
        limit.start()
        try:
            for line in self.process.stdout or ():
                with suppress(ValueError):
                    if line.startswith('{"'):
                        return json.loads(line)
        finally:
            limit.cancel()
        return {"error": f"ended with status {self.process.wait()}, or took over {timeout:g} s"}

    def wait_for_imports(self) -> None:
        self.greeting = self.greeting or self.answer(max(self.timeout, 300))

    def run(self, **job: Any) -> dict[str, Any]:
        """Gives the result, or {"error": ...}."""
        self.wait_for_imports()
        if "error" in self.greeting:
            return self.greeting
        with suppress(BrokenPipeError):
            print(json.dumps(job), file=self.process.stdin, flush=True)
        result = self.answer(self.timeout)
        if "error" in result:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(2)  # for its traceback
        self.process.kill()  # An orderly exit takes a second or more.
        self.process.wait()
        return result
