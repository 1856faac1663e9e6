"""Writes random arrays with what NumPy (2.3 or later) prints for them.

Usage: make_numpy_prints.py COUNT > FILE. The test reads numpy_prints.txt, which has 60, or else
the file that EBB_NUMPY_PRINTS names.
"""

import sys

import numpy as np

TYPES = {"f32": "f4", "f64": "f8", "f16": "f2", "i64": "i8", "i32": "i4", "u8": "u1", "bool": "?"}


def main() -> None:
    random = np.random.default_rng(0)
    np.seterr(all="ignore")
    for _ in range(int(sys.argv[1])):
        name = str(random.choice(["f32"] * 6 + ["f64"] * 2 + list(TYPES)))
        rank = random.choice([0, 1, 1, 1, 2, 2, 3, 4])
        shape = random.integers(1, [1, 20, 7, 4, 3][rank] + 1, rank)
        values = np.array(random.normal(size=shape))
        if name[0] == "f":
            values = np.round(values, random.choice([0, 1, 3, 20]))
            values = np.array(values * 10.0 ** random.choice([0, 0, 0, -3, -6, 2, 6, 8, 120]))
            for special in (np.nan, np.inf, -np.inf, 0.0):
                if random.random() < 0.1:
                    values.flat[random.integers(values.size)] = special
        else:
            values = np.round(values * 10.0 ** random.integers(0, 4)).astype("i8")
        array = values.astype(TYPES[name])
        precision, threshold = int(random.choice([8, 8, 8, 3, 0])), int(random.choice([1000, 8]))
        edge, width = int(random.integers(1, 4)), int(random.choice([75, 75, 30]))
        text = np.array2string(array, width, precision, threshold=threshold, edgeitems=edge)
        print(name, precision, threshold, edge, width, rank, *shape, *array.astype("f8").flat)
        print(text + ";")


main()
