"""Runs clang-tidy on sources in parallel, once each, however often the build compiles them."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CONFIGURATION = Path(__file__).resolve().parents[2] / ".clang-tidy"
# The commands may be g++'s, and warnings are the compiler's own job.
EXTRA_ARGUMENTS = ["--extra-arg=-w", "--extra-arg=-Qunused-arguments"]


def first_commands(build: Path) -> dict[Path, dict[str, str]]:
    commands: dict[Path, dict[str, str]] = {}
    for command in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        commands.setdefault(Path(command["directory"], command["file"]).resolve(), command)
    return commands


def units_by_source(units: list[Path]) -> dict[Path, Path]:
    """A source is compiled by itself, or by the first of Meson's unity files that includes it."""
    found = {unit: unit for unit in units}
    for unit in units:
        if re.search(r"-unity\d+\.cpp$", unit.name):
            for name in re.findall(r"#include ?<(.+)>", unit.read_text(encoding="utf-8")):
                found.setdefault((unit.parent / name).resolve(), unit)
    return found


def is_clean(program: str, database: str, source: Path) -> bool:
    run = subprocess.run(
        [
            program,
            "--quiet",
            f"--config-file={CONFIGURATION}",
            "-p",
            database,
            *EXTRA_ARGUMENTS,
            source,
        ],
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if run.returncode != 0:
        print(f"{run.stdout}{run.stderr}clang-tidy failed on {source}", flush=True)
    return run.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="clang-tidy")
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()

    commands = first_commands(arguments.build_dir)
    unit_of = units_by_source(list(commands))
    units = set()
    for source in arguments.sources:
        if source.resolve() in unit_of:
            units.add(unit_of[source.resolve()])
        else:
            print(f"not checked by clang-tidy, since this build leaves it out: {source}")
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(arguments.jobs) as pool:
        text = json.dumps(list(commands.values()))
        Path(database, "compile_commands.json").write_text(text, encoding="utf-8")
        clean = list(
            pool.map(lambda path: is_clean(arguments.program, database, path), sorted(units))
        )
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
