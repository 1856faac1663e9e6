"""Binds the C API with ctypes, by reading its headers."""

import ctypes
import re
from pathlib import Path

SCALARS = {
    "int": ctypes.c_int,
    "int64_t": ctypes.c_int64,
    "size_t": ctypes.c_size_t,
    "double": ctypes.c_double,
    "ebb_dtype": ctypes.c_int32,
    "const char*": ctypes.c_char_p,
}

python = ctypes.pythonapi
python.PyCapsule_New.restype = ctypes.py_object
python.PyCapsule_New.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p]
python.PyCapsule_GetPointer.restype = ctypes.c_void_p
python.PyCapsule_GetPointer.argtypes = [ctypes.py_object, ctypes.c_char_p]
python.PyCapsule_SetName.argtypes = [ctypes.py_object, ctypes.c_char_p]
UNUSED, USED = b"dltensor", b"used_dltensor"  # A capsule points to its name, and does not copy it.


class Option(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("value", ctypes.c_double)]


def signatures(header):
    """The types of each function's parameters, by its name."""
    found = re.findall(r"^ebb_status (\w+)\((.*?)\);", Path(header).read_text(), flags=re.M | re.S)
    return {
        name: [" ".join(parameter.split()[:-1]) for parameter in parameters.split(",")]
        for name, parameters in found
    }


def ctypes_type(name):
    return SCALARS.get(name, ctypes.c_void_p if name.endswith("*") else ctypes.c_uint64)


def converted(argument):
    """What stands for a Python value in C. A list is an array and its length."""
    if isinstance(argument, str):
        return [argument.encode()]
    if isinstance(argument, list):
        return [(ctypes.c_int64 * len(argument))(*argument), len(argument)]
    if isinstance(argument, dict):
        lists = {name: v if isinstance(v, list) else [v] for name, v in argument.items()}
        options = [Option(name.encode(), v) for name, values in lists.items() for v in values]
        return [(Option * (len(options) + 1))(*options)]
    if hasattr(argument, "nbytes"):
        return [argument.ctypes.data, argument.nbytes]
    return [argument]


class Binding:
    """`binding.relu(x)` calls ebb_relu, and returns the results for the parameters left over."""

    def __init__(self, library, header):
        self.library = ctypes.CDLL(library)
        self.library.ebb_last_error.restype = ctypes.c_char_p
        self.signatures = signatures(header)
        for name, types in self.signatures.items():
            getattr(self.library, name).argtypes = [ctypes_type(each) for each in types]

    def borrow(self, context, capsule):
        """The tensor that a DLPack capsule describes."""
        tensor = self.tensor_from_dlpack(context, python.PyCapsule_GetPointer(capsule, UNUSED))
        python.PyCapsule_SetName(capsule, USED)  # so that the capsule leaves the deleter to Ebb
        return tensor

    def lend(self, tensor):
        """A DLPack capsule."""
        return python.PyCapsule_New(self.tensor_to_dlpack(tensor), UNUSED, None)

    def __getattr__(self, name):
        def call(*arguments):
            given = [part for argument in arguments for part in converted(argument)]
            results = [ctypes_type(t[:-1])() for t in self.signatures[f"ebb_{name}"][len(given) :]]
            status = getattr(self.library, f"ebb_{name}")(*given, *map(ctypes.byref, results))
            if status != 0:
                raise RuntimeError(status, self.library.ebb_last_error().decode())
            values = [result.value for result in results]
            return values[0] if len(values) == 1 else values

        return call
