"""Ebb's side of a comparison: running the programs of a build, and weighing its library."""

import json
import os
import re
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


def output_of(*command: str | Path, **environment: str) -> str:
    """Empty if the command fails."""
    try:
        return subprocess.check_output(command, env=os.environ | environment, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def library_path() -> str:
    """Has Ebb load the cuDNN that PyTorch brings, so that both sides use the same one."""
    folders = [str(folder) for place in sys.path for folder in Path(place).glob("nvidia/cudnn/lib")]
    return ":".join([*folders, *filter(None, [os.environ.get("LD_LIBRARY_PATH")])])


class Build:
    def __init__(self, folder: Path, device: str, timeout: float) -> None:
        self.folder, self.device, self.timeout = folder.resolve(), device, timeout
        self.programs = self.folder / "tools/bench"

    def run(self, program: str, *arguments: str, cache: str = "") -> list[dict[str, Any]]:
        """Its JSON lines, and then {"error": ...} if it failed."""
        environment = os.environ | {"LD_LIBRARY_PATH": library_path(), "EBB_CACHE_DIR": cache}
        command = [str(self.programs / program), *arguments]
        try:
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=self.timeout
            )
        except subprocess.TimeoutExpired:
            return [{"error": f"took over {self.timeout:g} s"}]
        except OSError as error:
            return [{"error": f"{program}: {error.strerror}"}]
        lines = [json.loads(line) for line in re.findall(r'^\{".*\}$', done.stdout, flags=re.M)]
        if done.returncode != 0:
            lines.append({"error": done.stderr.strip()[-200:] or f"status {done.returncode}"})
        return lines

    def bench(
        self, action: str, name: str, variant: str, threads: int, cache: str
    ) -> list[dict[str, Any]]:
        flags = ["--modes", variant, "--device", self.device, "--threads", str(threads)]
        return self.run("ebb-bench", name, action, *flags, cache=cache)

    def check(self, name: str, variant: str, threads: int) -> str | None:
        """What is wrong, if anything. Checks run side by side, so their tuning is thrown away."""
        with TemporaryDirectory() as cache:
            lines = self.bench("--check", name, variant, threads, cache)
        return lines[-1]["error"] if lines else None

    def time(self, name: str, variant: str, threads: int) -> dict[str, dict[str, Any]]:
        """Each timing by its mode. It starts with an empty kernel cache, which it fills."""
        with TemporaryDirectory() as cache:
            timings: dict[str, dict[str, Any]] = {}
            for line in self.bench("--no-check", name, variant, threads, cache):
                line.pop("workload", None)
                timings.setdefault(line.pop("mode", variant), {}).update(line)
            if self.device == "gpu" and variant == "ebb" and "ms" in timings[variant]:
                again = self.bench("--first-step", name, variant, threads, cache)
                timings[variant]["warm_first_ms"] = again[0].get("first_ms")
        return timings

    def sweep(self, pattern: str, threads: int, duration: float) -> list[dict[str, Any]]:
        """On a GPU, a first round fills the kernel cache on all cores."""
        flags = [pattern, "--device", self.device, "--threads", str(threads)]
        count = len(os.sched_getaffinity(0)) // 2 if self.device == "gpu" else 0
        with TemporaryDirectory() as cache, ThreadPoolExecutor(count + 1) as pool:

            def run(*more: object) -> list[dict[str, Any]]:
                return self.run("ebb-sweep", *flags, *map(str, more), cache=cache)

            list(pool.map(lambda i: run("--share", i, count), range(count)))
            return run("--duration", duration)

    def settings(self) -> dict[str, Any]:
        def introspect(topic: str) -> Any:
            return json.loads((self.folder / f"meson-info/intro-{topic}.json").read_text())

        options = {each["name"]: each["value"] for each in introspect("buildoptions")}
        compiler = introspect("compilers")["host"]["cpp"]
        return {
            "ebb": introspect("projectinfo")["version"],
            "compiler": f"{compiler['id']} {compiler['version']}",
            "optimization": options["optimization"],
            "instruction_sets": options["instruction_sets"],
        }

    def footprint(self) -> dict[str, Any]:
        """What cannot be measured is left out."""
        result = self.run("ebb-footprint")[-1]
        with TemporaryDirectory() as scratch:
            stripped = Path(scratch, "libebb.so")
            output_of("strip", "-o", stripped, self.folder / "libebb.so")
            if stripped.exists():
                result["library_mb"] = round(stripped.stat().st_size / 2**20, 2)
            if seconds := self.compile_seconds(Path(scratch)):
                result["compile_s"] = round(seconds, 2)
        return result

    def compile_seconds(self, scratch: Path) -> float | None:
        """Processor time to compile and link the README's program."""
        source, program = scratch / "program.cc", scratch / "program"
        source.write_text((ROOT / "README.md").read_text().split("```cpp\n")[1].split("```")[0])
        flags = [f"-I{folder}" for folder in ROOT.glob("*/include")]
        flags += [f"-L{self.folder}", "-lebb"]

        def once() -> float:
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            command = ["g++", "-std=c++20", "-O2", str(source), "-o", str(program), *flags]
            output_of(*command, CCACHE_DISABLE="1")
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

        seconds = median(once() for _ in range(3))
        return seconds if program.exists() else None
