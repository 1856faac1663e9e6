"""Has NumPy and TensorBoard read what Ebb writes.

Usage: check_formats.py EBB_COMMAND CURVES_FOLDER, where the folder has the curve "train/loss",
with the value step / 4 at the steps 0 to 299.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def check_numpy(ebb: str, folder: Path) -> None:
    random = np.random.default_rng(0)
    arrays: dict[str, Any] = {}
    for kind in ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"):
        for shape in ((), (0,), (5,), (2, 0, 3), (2, 3, 4)):
            values = np.array(random.uniform(0 if kind[0] == "u" else -100, 100, shape))
            arrays[f"little/{kind} {shape}"] = values.astype("<" + kind)
            arrays[f"big é {kind} {shape}"] = values.astype(">" + kind, order="F")
    np.savez_compressed(folder / "a.npz", **arrays)
    for source, target in (("a.npz", "b.safetensors"), ("b.safetensors", "c.npz")):
        subprocess.run([ebb, "convert", folder / source, folder / target], check=True)
    back = np.load(folder / "c.npz")
    assert sorted(back) == sorted(arrays)
    for name, array in arrays.items():
        assert back[name].shape == array.shape and (back[name] == array).all(), name
    one = "big é f8 (2, 3, 4)"
    subprocess.run([ebb, "convert", folder / "a.npz", folder / "d.npy", "--only", one], check=True)
    assert (np.load(folder / "d.npy") == arrays[one]).all()


def check_curves(folder: str) -> None:
    points = EventAccumulator(folder).Reload().Scalars("train/loss")
    assert [(point.step, point.value) for point in points] == [(i, i / 4) for i in range(300)]


with tempfile.TemporaryDirectory() as scratch:
    check_numpy(sys.argv[1], Path(scratch))
check_curves(sys.argv[2])
