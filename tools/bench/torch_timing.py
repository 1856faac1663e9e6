"""Timing PyTorch as ebb-bench times Ebb, and measuring the rates that floors are made of."""

import time
from typing import Any

import torch
from floors import WORK
from torch._dynamo.utils import counters
from torch.nn import functional
from torch_generation import GENERATED
from torch_workloads import WORKLOADS, Step


def configure(device: str, threads: int) -> None:
    """Matches Ebb's defaults. With 0 threads, PyTorch chooses."""
    if threads:
        torch.set_num_threads(threads)
    if device == "cuda":
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
    else:
        torch.set_flush_denormal(True)  # or Adam's decayed state would slow it down


def milliseconds(step: Step, device: str, count: int) -> float:
    """For each of `count` steps, with the device drained at both ends."""
    drain = torch.cuda.synchronize if device == "cuda" else lambda: None
    drain()
    start = time.perf_counter()
    for _ in range(count):
        step()
    drain()
    return 1000 * (time.perf_counter() - start) / count


def five_runs(step: Step, device: str, duration: float = 200) -> list[float]:
    """Milliseconds a step, in rising order, from warm runs of about `duration` milliseconds."""
    spent, last = 0.0, milliseconds(step, device, 1)
    while spent < 1.5 * duration:
        last = milliseconds(step, device, 2)
        spent += 2 * last
    return sorted(milliseconds(step, device, max(1, int(duration / last))) for _ in range(5))


def as_cuda_graph(step: Step, stream: torch.cuda.Stream) -> Step:
    """Records the step, after the warm-up on a stream of its own that recording requires."""
    with torch.cuda.stream(stream):
        milliseconds(step, "cuda", 2)
    recording = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording, stream=stream):
        step()

    # The default argument keeps alive the tensors that the recording points to.
    def replay(_step: Step = step) -> None:
        recording.replay()

    return replay


def time_workload(name: str, mode: str, device: str, first_only: bool) -> dict[str, Any]:
    step = WORKLOADS[name](device, mode)
    # One stream serves throughout, since each would get a workspace for cuBLAS.
    is_recorded = device == "cuda" and mode in ("graph", "compile") and name != "decode"
    stream = torch.cuda.Stream() if is_recorded else None
    if stream is None:
        first = milliseconds(step, device, 1)
    else:
        with torch.cuda.stream(stream):
            first = milliseconds(step, device, 1)
    result: dict[str, Any] = {"first_ms": round(first, 2)}
    if mode == "compile":
        seen = counters["inductor"]
        result["warm_cache"] = seen["fxgraph_cache_hit"] > 0 and not seen["fxgraph_cache_miss"]
    if first_only:
        return result

    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()  # Autotuning tries workspaces that no step needs.
    times = five_runs(step if stream is None else as_cuda_graph(step, stream), device)
    times = [each / (GENERATED if name == "decode" else 1) for each in times]
    if device == "cuda":
        result["peak_mb"] = round(torch.cuda.max_memory_allocated() / 2**20, 2)
    return {"ms": round(times[2], 4), "min": round(times[0], 4), "max": round(times[4], 4)} | result


def product_gflops(device: str, dtype: torch.dtype) -> float:
    """Of the best short run, before heat lowers the clock."""
    size = 8192 if device == "cuda" else 1024
    left, right, out = (torch.randn(size, size, device=device, dtype=dtype) for _ in range(3))
    rate = 2 * size**3 / five_runs(lambda: torch.mm(left, right, out=out), device, 20)[0]
    if device == "cpu":
        # Products go to MKL and convolutions to oneDNN, and either may suit a processor better.
        images = torch.randn(4, 128, 50, 50).to(memory_format=torch.channels_last)
        filters = torch.randn(128, 128, 3, 3).to(memory_format=torch.channels_last)
        best = five_runs(lambda: functional.conv2d(images, filters), device, 50)[0]
        rate = max(rate, 2 * 4 * 48 * 48 * filters.numel() / best)
    return round(rate / 1e6, 1)


def memory_gbps(device: str, moved: float) -> float:
    """Of reading and rewriting a buffer, `moved` bytes in all, so that caches help as they can."""
    buffer, passes = torch.randn(int(moved) // 8, device=device), 10

    def rewrite() -> None:
        for _ in range(passes):
            buffer.neg_()

    step = as_cuda_graph(rewrite, torch.cuda.Stream()) if device == "cuda" else rewrite
    return round(passes * moved / five_runs(step, device, 10)[0] / 1e6, 1)


def survey(device: str, names: list[str]) -> dict[str, Any]:
    """The versions, and the rates that the floors of these workloads need."""
    gpu = device == "cuda"
    types = {"f32": torch.float32, "bf16": torch.bfloat16}
    precisions = sorted(
        {WORK[name].precision if gpu else "f32" for name in names if WORK[name].flops}
    )
    return {
        "versions": {
            "pytorch": str(torch.__version__),
            "pytorch_cudnn": torch.backends.cudnn.version() if gpu else None,
        },
        "gflops": {each: product_gflops(device, types[each]) for each in precisions},
        "gbps": {name: memory_gbps(device, WORK[name].bytes) for name in names if WORK[name].flops},
    }
