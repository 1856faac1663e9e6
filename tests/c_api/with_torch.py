#!/usr/bin/env python3
"""Shares tensors on a GPU with PyTorch, through the C API.

Usage: with_torch.py LIBRARY FUNCTIONS_HEADER
"""

import sys
import unittest

from binding import Binding

try:
    import torch

    torch.cuda.init()
except (ImportError, AssertionError, RuntimeError):
    print("skipped, since this Python has no PyTorch with a GPU")
    sys.exit(77)

ebb = Binding(*sys.argv[1:3])
context = ebb.context_create("gpu:0", None)
F32 = 0


def from_torch(array):
    torch.cuda.synchronize()
    return ebb.borrow(context, torch.to_dlpack(array))


def to_torch(tensor):
    return torch.from_dlpack(ebb.lend(tensor))


class Sharing(unittest.TestCase):
    def test_each_type_goes_there_and_back_at_one_address(self):
        names = "float32 float64 bfloat16 float16 int64 int32 uint8 bool int8"
        for code, name in enumerate(names.split()):
            array = torch.arange(6, device="cuda").reshape(2, 3).to(getattr(torch, name))
            tensor = from_torch(array)
            self.assertEqual(
                (ebb.tensor_dtype(tensor), ebb.tensor_device(tensor)), (code, b"gpu:0")
            )
            back = to_torch(tensor)
            self.assertEqual((back.data_ptr(), back.device), (array.data_ptr(), array.device))
            torch.testing.assert_close(back, array)

    def test_a_graph_reads_and_writes_pytorchs_own_memory_at_any_offset(self):
        graph = ebb.graph_create(context, None)
        for offset in 0, 1, 3:
            given = torch.randn(offset + 100_000, device="cuda")[offset:].view(100, 1000)
            result = torch.zeros(offset + 100_000, device="cuda")[offset:].view(100, 1000)
            y = ebb.softmax(ebb.graph_wrap(graph, from_torch(given)), -1)
            into = from_torch(result)
            ebb.expr_read_into(y, into)
            ebb.release(into)
            torch.testing.assert_close(result, given.softmax(-1))
            ebb.graph_clear(graph)

    def test_pytorch_sees_ebbs_own_memory_even_after_the_handle_is_released(self):
        graph, given = ebb.graph_create(context, None), torch.randn(1 << 24, device="cuda")
        tensor = ebb.expr_to_tensor(ebb.square(ebb.graph_wrap(graph, from_torch(given))))
        seen = to_torch(tensor)
        ebb.release(tensor)
        to_torch(ebb.tensor_zeros(context, [1 << 24], F32))  # It would take that memory, if free.
        torch.testing.assert_close(seen, given.square())

    def test_pytorch_gets_its_memory_back_when_ebb_is_done(self):
        before = torch.cuda.memory_allocated()
        tensor = from_torch(torch.ones(1 << 20, device="cuda"))
        self.assertEqual(torch.cuda.memory_allocated(), before + (4 << 20))
        ebb.release(tensor)
        self.assertEqual(torch.cuda.memory_allocated(), before)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
