"""Writes a few valid files for each reader, from which fuzzing starts.

Usage: seeds.py FOLDER
"""

import gzip
import io
import struct
import sys
import zipfile
from pathlib import Path


def npy(descr: str, order: bool, shape: tuple[int, ...], size: int, version: int = 1) -> bytes:
    header = repr({"descr": descr, "fortran_order": order, "shape": shape}).encode() + b"\n"
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    return b"\x93NUMPY" + bytes([version, 0]) + length + header + bytes(range(size))


def npz(method: int, zip64: bool) -> bytes:
    # Below its limit, zipfile writes no ZIP64 records.
    vars(zipfile)["ZIP64_LIMIT"] = 0 if zip64 else 1 << 30
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("a.npy", npy("<f4", False, (2,), 8))
        archive.writestr("b/c.npy", npy(">i2", True, (2, 2), 8))
    return file.getvalue()


def safetensors() -> bytes:
    header = (
        b'{"__metadata__":{"k":"v"},"a":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},'
        b'"b":{"dtype":"BOOL","shape":[],"data_offsets":[8,9]}}'
    )
    return struct.pack("<Q", len(header)) + header + bytes(9)


TABLE = 'Title;;\nname;x;"y ""z"""\n"a;b";1.234,5;NA\nc;-2,5 €;(3%)\n\nd;1e3;4\n'
IDX = b"\0\0\x0d\x02" + struct.pack(">IIff", 1, 2, 1.0, 2.5)
CHECKPOINT = Path(__file__).parents[1] / "framework/training/checkpoint_v1.safetensors"
PYTORCH = Path(__file__).parents[1] / "framework/files/pytorch"
ONNX_MODELS = [
    *Path(__file__).parents[1].glob("nodes/onnx/*.onnx"),
    *Path("/usr/share/libonnx-testdata/data").glob("*/*/model.onnx"),
]
SEEDS = {
    "checkpoint": [CHECKPOINT.read_bytes()],
    "conllu": [
        b"# text = ab\n1-2\tab\t_\t_\t_\t_\t_\t_\t_\t_\n1\ta\ta\tX\t_\t_\t0\troot\t_\t_\n"
        b"1.1\te\t_\t_\t_\t_\t_\t_\t_\t_\n2\tb\tb\tX\t_\t_\t1\tdep\t_\t_\n\n"
    ],
    "csv": [TABLE.encode(), TABLE.encode("utf-16"), b"2,2,a\n1,2,0\n3,4.5,1\n", b"sep=|\na|b\n1|2"],
    "dynet": [
        b"#Parameter# /W {2,1} 33 ZERO_GRAD\n+1.00000000e+00 -nan \n"
        b"#LookupParameter# /E {1} 34 FULL_GRAD\n-2.50000000e-01 \n+0.00000000e+00 \n"
    ],
    "idx": [IDX, gzip.compress(IDX), b"\0\0\x08\x01\0\0\0\x02ab"],
    "npy": [
        npy("<f4", False, (2, 3), 24),
        npy(">u8", True, (2, 1, 2), 32, 2),
        npy("|b1", False, (), 1),
    ],
    "npz": [npz(zipfile.ZIP_STORED, False), npz(zipfile.ZIP_DEFLATED, True)],
    "options": [
        b"--ebb-device\ngpu:0,gpu:1.0,cpu:0..3\n--ebb-memory=256,128,64,64\nx\n--ebb-seed\n7",
        b"--ebb-threads=2\ngpus:2\nAuto\n512\n--\n--ebb-memory",
    ],
    "onnx": [path.read_bytes() for path in sorted(ONNX_MODELS) if path.stat().st_size < 4096],
    "pytorch": [path.read_bytes() for path in sorted(PYTORCH.glob("*.[pb]*"))],
    "safetensors": [safetensors(), CHECKPOINT.read_bytes()],
    "trees": [b"(3 (2 a) (4 (2 b) (1 c)))\n( (S\n (N d)) )\n"],
    "vocabulary": [b"ebb-vocabulary 1 2 with-unknown\n<unk>\t0\na\\tb\t3\n"],
    "word_vectors": [b"2 2\na 1 -0.5\nb c 1e-3 2\n", b"a 1\n"],
}

for reader, seeds in SEEDS.items():
    folder = Path(sys.argv[1]) / reader
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
