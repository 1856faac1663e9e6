#!/usr/bin/env python3
"""Drives the C API from ctypes, shares tensors with NumPy, and compares results with NumPy's.

Usage: with_numpy.py LIBRARY FUNCTIONS_HEADER
"""

import ctypes
import sys
import tempfile
import unittest
import weakref
from pathlib import Path

from binding import Binding

try:
    import numpy as np
    from numpy import from_dlpack
    from numpy.testing import assert_allclose, assert_array_equal
except ImportError:
    print("skipped, since this Python has no NumPy with DLPack; .ci/run installs it")
    sys.exit(77)

ebb = Binding(*sys.argv[1:3])
context = ebb.context_create("cpu", {"threads": 1})
random = np.random.default_rng(0)
F32, F64, I64 = 0, 1, 4


def from_numpy(array):
    return ebb.borrow(context, array.__dlpack__())


class Lender:
    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **_):
        return ebb.lend(self.tensor)

    def __dlpack_device__(self):
        return 1, 0


def to_numpy(tensor):
    return from_dlpack(Lender(tensor))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Case(unittest.TestCase):
    def setUp(self):
        self.graph = ebb.graph_create(context, None)
        self.model = ebb.model_create(context, {"dtype": F64})

    def wrap(self, array):
        return ebb.graph_wrap(self.graph, from_numpy(array))

    def weight(self, name):
        return to_numpy(ebb.parameter_value(ebb.scope_parameter(self.model, name)))

    def expect(self, expr, expected):
        got = to_numpy(ebb.expr_to_tensor(expr))
        self.assertEqual((got.shape, got.dtype), (expected.shape, expected.dtype))
        assert_allclose(got, expected, rtol=1e-12, atol=1e-14)


class Sharing(Case):
    def test_each_type_and_shape_goes_there_and_back_at_one_address(self):
        types = {0: "f4", 1: "f8", 3: "f2", 4: "i8", 5: "i4", 6: "u1", 8: "i1"}
        if np.lib.NumpyVersion(np.__version__) >= "1.25.0":
            types[7] = "?"
        for code, dtype in types.items():
            for shape in [(2, 3), (), (3, 1, 2), (0, 2)]:
                array = np.array(random.uniform(0, 100, shape), dtype)
                tensor = from_numpy(array)
                sizes = (ctypes.c_int64 * 8)()
                self.assertEqual(tuple(sizes[: ebb.tensor_shape(tensor, sizes)]), shape)
                self.assertEqual(ebb.tensor_dtype(tensor), code)
                back, copy = to_numpy(tensor), np.empty_like(array)
                ebb.tensor_read(tensor, code, copy)
                assert_array_equal(copy, array)
                self.assertEqual((back.shape, back.dtype), (shape, array.dtype))
                self.assertTrue(array.size == 0 or back.ctypes.data == array.ctypes.data)

    def test_a_graph_reads_and_writes_numpys_own_memory(self):
        given, result = np.zeros(3, np.float32), np.zeros(3, np.float32)
        x, into = self.wrap(given), from_numpy(result)
        given[:] = 1, 2, 3
        ebb.expr_read_into(ebb.square(x), into)
        assert_array_equal(result, [1, 4, 9])

    def test_numpy_sees_ebbs_own_memory_even_after_the_handle_is_released(self):
        tensor = ebb.tensor_zeros(context, [2], F64)
        seen = to_numpy(tensor)
        ebb.expr_read_into(self.wrap(np.array([5.0, 6.0])), tensor)
        ebb.release(tensor)
        ebb.tensor_zeros(context, [2], F64)  # It would take the same memory, if that were free.
        assert_array_equal(seen, [5, 6])

    def test_an_array_lives_as_long_as_ebb_needs_it(self):
        array = np.ones(4)
        alive, tensor = weakref.ref(array), from_numpy(array)
        del array
        self.assertIsNotNone(alive())
        ebb.release(tensor)
        self.assertIsNone(alive())

    def test_a_transposed_array_is_refused_and_stays_numpys(self):
        array = np.ones((2, 3)).T
        references = sys.getrefcount(array)
        with self.assertRaisesRegex(RuntimeError, "5, .*has the stride 1, not 2"):
            from_numpy(array)
        self.assertEqual(sys.getrefcount(array), references)

    def test_the_manuals_program_runs(self):
        page = (Path(__file__).resolve().parents[2] / "docs/c.md").read_text()
        program = page.split("```python")[1].split("```")[0]
        names = {}
        exec(program.replace('"libebb-c.so.1"', repr(sys.argv[1])), names)
        assert_array_equal(names["result"], [0, 2])

    def test_each_reads_the_others_files(self):
        array = random.normal(size=(2, 3))
        with tempfile.TemporaryDirectory() as folder:
            np.savez(f"{folder}/in.npz", b=array, a=-array)
            found = ebb.read_tensors(f"{folder}/in.npz", context)
            self.assertEqual(ebb.tensor_map_count(found), 2)
            self.assertEqual(ebb.tensor_map_name(found, 1), b"b")
            ebb.write_npy(f"{folder}/b.npy", ebb.tensor_map_get(found, "b"))
            assert_array_equal(np.load(f"{folder}/b.npy"), array)
            ebb.tensor_map_set(found, "a", ebb.read_npy(f"{folder}/b.npy", context))
            ebb.write_tensors(f"{folder}/out.npz", found)
            with np.load(f"{folder}/out.npz") as written:
                assert_array_equal(written["a"], array)


class Ops(Case):
    def test_operators_go_by_their_names(self):
        a, b = np.array([1.0, 2.0, 3.0]), np.array([3.0, 2.0, 0.5])
        x, y = self.wrap(a), self.wrap(b)
        names = "add subtract multiply divide less less_equal greater greater_equal equal not_equal"
        for name in names.split():
            self.expect(getattr(ebb, name)(x, y), getattr(np, name)(a, b))
            self.expect(getattr(ebb, f"{name}_number")(x, 2), getattr(np, name)(a, 2))
        self.expect(ebb.number_subtract(2, x), 2 - a)
        self.expect(ebb.number_divide(2, x), 2 / a)
        self.expect(ebb.negate(x), -a)

    def test_each_kind_of_argument_and_result_arrives(self):
        a = random.normal(size=(2, 3, 4))
        x = self.wrap(a)
        self.expect(ebb.reshape(x, [6, -1]), a.reshape(6, -1))
        self.expect(ebb.slice(x, 2, 1, 4, 2), a[:, :, 1:4:2])
        self.expect(ebb.sum_axes(x, [0, -1], {"keep_dims": 1}), a.sum((0, -1), keepdims=True))
        self.expect(ebb.var_axes(x, [1], None), a.var(1, ddof=1))
        self.expect(ebb.clamp(x, -np.inf, 0.5), a.clip(None, 0.5))
        self.expect(ebb.cast(x, I64), a.astype(np.int64))
        self.expect(ebb.pad(x, [1, 2], {"mode": 1}), np.pad(a, [(0, 0), (0, 0), (1, 2)], "reflect"))
        self.expect(ebb.concatenate([x, ebb.exp(x)], 1), np.concatenate([a, np.exp(a)], 1))
        self.expect(ebb.arange(self.graph, 3, {"dtype": F64}), np.arange(3.0))
        self.expect(ebb.grad(ebb.sum(ebb.sin(x)), x), np.cos(a))
        values, indices = ebb.topk(x, 2, -1, {"largest": 0})
        self.expect(values, np.sort(a)[..., :2])
        self.expect(indices, np.argsort(a)[..., :2])
        pieces = (ctypes.c_uint64 * 2)()
        ebb.split(x, [1, 2], 1, pieces, 2)
        self.expect(pieces[1], a[:, 1:])

    def test_optional_operands_may_be_left_out(self):
        a, w, b = random.normal(size=(2, 3)), random.uniform(1, 2, 3), random.normal(size=3)
        x, weight, bias = self.wrap(a), self.wrap(w), self.wrap(b)
        standard = (a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 1e-5)
        self.expect(ebb.layer_norm(x, 0, 0, None), standard)
        self.expect(ebb.layer_norm(x, weight, 0, None), standard * w)
        self.expect(ebb.layer_norm(x, 0, bias, None), standard + b)
        self.expect(ebb.layer_norm(x, weight, bias, None), standard * w + b)
        labels = np.array([2, 0])
        losses = -np.log(softmax(a))[[0, 1], labels]
        self.expect(ebb.cross_entropy(x, self.wrap(labels), 0, None), losses.mean())
        weighted = ebb.cross_entropy(x, self.wrap(labels), weight, {"reduction": 2})
        self.expect(weighted, losses * w[labels])


class Layers(Case):
    def test_a_convolution_takes_a_stride_for_each_axis_and_same_padding(self):
        image = random.normal(size=(1, 4, 5))
        options = {"stride": [1, 2], "padding": -1, "bias": 0}
        layer = ebb.conv2d_create(self.model, "c", 1, 2, [3], options)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(image[0], 1), (3, 3))[:, ::2]
        expected = np.einsum("hwij,oij->ohw", windows, self.weight("c.weight")[:, 0])
        self.expect(ebb.layer_apply(layer, self.wrap(image)), expected)

    def test_attention_takes_a_memory_and_a_mask(self):
        x, memory, mask = (random.normal(size=shape) for shape in [(2, 4), (3, 4), (2, 3)])
        layer = ebb.multihead_attention_create(self.model, None, 4, 1, {"bias": 0})
        query, key, value = np.split(self.weight("in_proj_weight"), 3)
        mixed = softmax(x @ query.T @ key @ memory.T / 2 + mask) @ memory @ value.T
        got = ebb.layer_attend(layer, *map(self.wrap, (x, memory, mask)))
        self.expect(got, mixed @ self.weight("out_proj.weight").T)

    def test_a_transformer_block_takes_its_activation(self):
        x = random.normal(size=(1, 4))
        options = {"activation": 3, "bias": 0, "norm_first": 1, "rms_norm": 1, "epsilon": 1e-5}
        layer = ebb.transformer_block_create(self.model, None, 4, 1, options)
        ebb.graph_set_training(self.graph, 0)
        value = self.weight("self_attn.in_proj_weight")[8:]
        output = self.weight("self_attn.out_proj.weight")
        y = x + x / np.sqrt((x**2).mean() + 1e-5) @ value.T @ output.T
        hidden = y / np.sqrt((y**2).mean() + 1e-5) @ self.weight("linear1.weight").T
        expected = y + hidden * sigmoid(hidden) @ self.weight("linear2.weight").T
        self.expect(ebb.layer_apply(layer, self.wrap(x)), expected)

    def test_an_lstm_goes_on_from_a_state_and_a_gru_has_no_memory(self):
        x, h, c = (random.normal(size=shape) for shape in [(3, 2), (1, 4), (1, 4)])
        layer = ebb.lstm_create(self.model, None, 2, 4, {"bias": 0})
        got = ebb.recurrent_apply(layer, *map(self.wrap, (x, h, c)))
        outputs = []
        for row in x:
            gates = row @ self.weight("weight_ih_l0").T + h @ self.weight("weight_hh_l0").T
            i, f, g, o = np.split(gates, 4, 1)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
            outputs.append(h[0])
        for expr, expected in zip(got, (np.array(outputs), h, c), strict=True):
            self.expect(expr, expected)
        gru = ebb.gru_create(self.model, "gru", 2, 4, None)
        self.assertEqual(ebb.recurrent_apply(gru, self.wrap(x), 0, 0)[2], 0)


class Training(Case):
    def test_sgd_follows_numpy_across_a_checkpoint_and_a_saved_model_loads(self):
        x, target = random.normal(size=(5, 3)), random.normal(size=5)
        w, velocity = np.full(3, 0.5), np.zeros(3)
        parameter = ebb.scope_add(self.model, "w", [3], ebb.init_constant(0.5))
        options = {"learning_rate": 0.1, "momentum": 0.9}
        optimizer = ebb.sgd_create(self.model, options)
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(3):
                guess = ebb.matmul(self.wrap(x), ebb.graph_parameter(self.graph, parameter))
                ebb.graph_backward(self.graph, ebb.mse_loss(guess, self.wrap(target), None))
                gradient = 2 * x.T @ (x @ w - target) / 5
                assert_allclose(to_numpy(ebb.parameter_gradient(parameter)), gradient, rtol=1e-12)
                ebb.optimizer_step(optimizer, None)
                ebb.graph_clear(self.graph)
                velocity = 0.9 * velocity + gradient
                w -= 0.1 * velocity

                ebb.save_checkpoint(f"{folder}/state", self.model, optimizer)
                ebb.parameter_set(parameter, F32, np.zeros(3, np.float32))
                assert_array_equal(self.weight("w"), 0)
                optimizer = ebb.sgd_create(self.model, options)
                ebb.load_checkpoint(f"{folder}/state", self.model, optimizer)
            self.assertEqual(ebb.optimizer_steps(optimizer), 3)

            ebb.save(f"{folder}/model", self.model, None)
            ebb.parameter_initialize(parameter, ebb.init_normal(0, 1))
            ebb.load_bytes(np.fromfile(f"{folder}/model", np.uint8), self.model, None, None)
        assert_allclose(self.weight("w"), w, rtol=1e-12)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
