"""Runs circle.onnx in ONNX Runtime."""

import numpy
import onnxruntime

points = numpy.array([[0, 0], [0.7, 0.7], [1.5, -1]], numpy.float32)
(inside,) = onnxruntime.InferenceSession("circle.onnx").run(["inside"], {"points": points})
print("inside:", *(f"{each:.4f}" for each in inside))
