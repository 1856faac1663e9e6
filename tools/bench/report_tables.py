"""The results of tools/compare as Markdown."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

Json = dict[str, Any]

VARIANTS = {
    "ebb-dense": "dense update",
    "ebb-plain": "plain ops",
    "ebb-solve": "with solve and logdet",
    **{f"ebb-{bits}-bits": f"weights of {bits} bits" for bits in (16, 8, 4)},
    "ebb-after-2000": "after 2,000 steps",
}
MODES = {"eager": "Eager", "hand-batched": "By hand", "graph": "Graph", "compile": "Compiled"}
HEADLINES = {
    "mlp-1": "MLP, one sample",
    "cnn-128": "CNN",
    "tree-lstm": "Tree-LSTM",
    "tagger": "BiLSTM tagger",
    "char-gpt": "GPT",
    "resnet50": "ResNet-50",
}
COMMON_HEADLINES = {
    "gpt2": "GPT-2",
    "llama": "Llama",
    "vit": "ViT",
    "masked": "Masked encoder",
    "mobilenet": "MobileNetV2",
    "unet": "U-Net",
    "narrow-mlp": "Narrow MLP",
    "lstm-lm": "LSTM language model",
    "convnext": "ConvNeXt-T",
    "swin": "Swin-T",
    "whisper": "Whisper-tiny",
    "ragged": "Encoder, a sentence at a time",
}


def figure(value: float | None, digits: int = 3) -> str:
    """With that many significant digits, or as a whole number if it has more."""
    if not value:
        return "" if value is None else "0"
    size = math.floor(math.log10(float(f"{value:.{digits}g}")))
    return f"{value:,.{max(0, digits - 1 - size)}f}"


def marked(text: str, lost: bool) -> str:
    return f"**{text} ▼**" if lost else text


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---", *["---:"] * (len(head) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def least(results: Json, key: str) -> float | None:
    """Over PyTorch's modes."""
    return min((each[key] for each in results["pytorch"].values() if key in each), default=None)


def speed_up(results: Json, variant: str = "ebb") -> float | None:
    """None if a mode failed, since that might have been PyTorch's fastest."""
    ours, theirs = results["ebb"][variant], least(results, "ms")
    failed = any("error" in timing for timing in (ours, *results["pytorch"].values()))
    return None if failed or theirs is None else theirs / ours["ms"]


def ratio_text(ratio: float) -> str:
    return figure(ratio, 3 if 0.95 <= ratio < 2 else 2) + "×"


def ratio_cell(ratio: float | None) -> str:
    return "" if ratio is None else marked(ratio_text(ratio), ratio < 1)


def time_cell(timing: Json) -> str:
    return "**failed**" if "error" in timing else figure(timing.get("ms"))


def cost_cell(ours: float | None, theirs: float | None) -> str:
    return marked(figure(ours), ours is not None and theirs is not None and ours > theirs)


def two_threads_cell(timing: Json) -> str:
    if "two_threads_ms" not in timing or "ms" not in timing:
        return ""
    two = timing["two_threads_ms"]
    return "**failed**" if two is None else ratio_cell(round(timing["ms"] / two, 2))


def floor_cell(results: Json) -> str:
    floor = results.get("floor")
    return f"{figure(floor['ms'], 2)} {floor['bound'][0].upper()}" if floor else ""


def cells_of(name: str, results: Json, variant: str, gpu: bool) -> dict[str, str]:
    """By heading. What a variant shares with its workload's first row is left blank."""
    ours, main = results["ebb"][variant], variant == "ebb"
    theirs = results["pytorch"] if main else {}
    first, memory = least(results, "first_ms"), least(results, "peak_mb")
    our_first = [ours[key] for key in ("first_ms", "warm_first_ms") if ours.get(key)]
    their_first = [first, theirs.get("compile", {}).get("first_ms")] if main else []
    return {
        "Workload": f"`{name}`" if main else f"– {VARIANTS.get(variant, variant)}",
        "Ebb": time_cell(ours),
        **{title: time_cell(theirs.get(mode, {})) for mode, title in MODES.items()},
        "Speed-up": ratio_cell(speed_up(results, variant)),
        "Floor": floor_cell(results) if main else "",
        "Two threads": two_threads_cell(ours),
        "Ebb MB": cost_cell(ours.get("peak_mb"), memory),
        "PyTorch MB": figure(memory) if main else "",
        "Ebb's first step" + (", cold / warm" if gpu else ""): (
            "" if "after" in variant else " / ".join(cost_cell(each, first) for each in our_first)
        ),
        "PyTorch's, quickest / compiled": " / ".join(figure(each) for each in their_first if each),
    }


def setting(run: Json) -> str:
    hardware, versions, rates = run["hardware"], run["versions"], run["rates"]
    gpu = run["device"] == "gpu"
    ebb = f"Ebb {versions['ebb']} ({versions['compiler']}, -O{versions['optimization']}"
    pytorch = f"PyTorch {versions.get('pytorch', 'of unknown version')}"
    if gpu:
        machine = f"{hardware['card']}, driver {hardware['driver']}; {hardware['processor']}"
        ebb += f", CUDA {versions['cuda']}, cuDNN {versions['cudnn']})"
        if number := versions.get("pytorch_cudnn"):
            pytorch += f" (cuDNN {number // 10000}.{number // 100 % 100}.{number % 100})"
    else:
        machine = f"{hardware['processor']}; threads: {run['threads']}"
        ebb += f", {versions['kernels']})"
    lines = [f"{machine}.", f"{ebb} and {pytorch}."]
    speeds = [
        f"{figure(rate)} GFLOP/s in {'TF32' if gpu and precision == 'f32' else precision}"
        for precision, rate in rates.get("gflops", {}).items()
    ]
    lines += [f"Floors are at {' and '.join(speeds)}."] if speeds else []
    warm = {
        name: results["pytorch"]["compile"]["warm_cache"]
        for name, results in run["workloads"].items()
        if "warm_cache" in results["pytorch"].get("compile", {})
    }
    if cold := [f"`{name}`" for name in warm if not warm[name]]:
        lines.append(f"`torch.compile`'s first step had a cold cache on {', '.join(cold)}.")
    elif warm:
        lines.append("`torch.compile`'s first steps were taken with a warm compile cache.")
    return "\n".join(lines)


def device_section(run: Json) -> str:
    rows = [
        cells_of(name, results, variant, run["device"] == "gpu")
        for name, results in run["workloads"].items()
        for variant in results["ebb"]
    ]
    head = [title for title in rows[0] if any(row[title] for row in rows)]
    failures = [
        f"- `{name}`, {mode}: `{' '.join(timing['error'].replace('`', '').split())}`"
        for name, results in run["workloads"].items()
        for mode, timing in (results["ebb"] | results["pytorch"]).items()
        if "error" in timing
    ]
    parts = [f"## {run['label']}", setting(run), f"    {run['command']}"]
    parts.append(table(head, ([row[title] for title in head] for row in rows)))
    return "\n\n".join(parts + (["\n".join(failures)] if failures else []))


def footprint_cells(run: Json) -> dict[str, str]:
    def amount(key: str, unit: str) -> str:
        value = run["footprint"].get(key)
        return "**failed**" if value is None else f"{figure(value, 2)} {unit}"

    kernels = ", ".join(run["versions"]["instruction_sets"])
    cells = {
        "Recording one node": amount("node_ns", "ns"),
        "From process start to a first result": (
            f"{amount('first_result_ms', 'ms')}, {amount('first_result_mb', 'MB')}"
        ),
        "`libebb.so`, stripped": f"{amount('library_mb', 'MB')} ({kernels})",
        "Compiling and linking the README's program": amount("compile_s", "s"),
    }
    for name, results in run["workloads"].items():
        count = results["ebb"]["ebb"].get("allocations")
        cells[f"Heap allocations in a warm step of `{name}`"] = figure(count, 2)
    return cells


def footprint_section(runs: list[Json]) -> str:
    columns = [footprint_cells(run) for run in runs]
    titles = dict.fromkeys(title for column in columns for title in column)
    rows = ([title, *(column.get(title, "") for column in columns)] for title in titles)
    return "## Footprint\n\n" + table(["", *(run["label"] for run in runs)], rows)


def headline_table(runs: list[Json]) -> str:
    def cell(run: Json, name: str) -> str:
        if name not in run["workloads"]:
            return ""
        return ratio_cell(speed_up(run["workloads"][name])) or "**failed**"

    def table_of(titles: dict[str, str]) -> str:
        rows = ([run["label"], *(cell(run, name) for name in titles)] for run in runs)
        return table(["", *titles.values()], (row for row in rows if any(row[1:])))

    return f"{table_of(COMMON_HEADLINES)}\n\n{table_of(HEADLINES)}"
