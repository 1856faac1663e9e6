#!/usr/bin/env bash
# Checks `ebb run`, `ebb inspect` and `ebb convert`. Usage: run_command.sh EBB
set -euo pipefail
ebb=$1 here=$(dirname -- "$0")
case=${EBB_ONNX_CASES:-/usr/share/libonnx-testdata/data}/node/test_sub_example
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# says TEXT ARGUMENT...: the command prints that, whether or not it fails.
says() {
  local output
  output=$("$ebb" "${@:2}" 2>&1) || output="failed: $output"
  [[ $output == *"$1"* ]] || { echo "expected '$1' in: $output" >&2 && exit 1; }
}

# A .txt file is a table, unless it is a DyNet model.
printf 'PK,size\n1,2\n3,6\n' >"$folder/table.txt"
says '"name": "size", "shape": [2], "dtype": "f64", "min": 2, "max": 6' inspect --json "$folder/table.txt"
printf '#Parameter# /b {2} 8 ZERO_GRAD\n1.0 3.0\n' >"$folder/model.txt"
says 'dynet: 2 elements' inspect "$folder/model.txt"

# From numpy.savez_compressed(labels=["cat", "dog"], x=[1.0, 4.0]).
says '"min": 1, "max": 4' inspect --json "$here/with_strings.npz"
says 'cannot read labels: ' inspect "$here/with_strings.npz"
"$ebb" convert "$here/with_strings.npz" "$folder/x.npy" --only x
says 'failed: ' convert "$here/with_strings.npz" "$folder/all.npz"

"$ebb" convert "$here/opset_10.onnx" "$folder/scales.npy" --only 0.1
says '"shape": [4], "dtype": "f32"' inspect --json "$folder/scales.npy"
says 'onnx: ' inspect "$here/opset_10.onnx"
says 'output_5.npy: i64 [2, 2]' run "$here/opset_10.onnx" --device cpu --output-dir "$folder/a/b"

[[ -d $case ]] || { echo "skipped the rest: libonnx-testdata is not installed" && exit 77; }
# [1, 2, 3] - [3, 2, 1], and that less [3, 2, 1] again.
run=(run "$case/model.onnx" --device cpu --output-dir "$folder")
x=x=$case/test_data_set_0/input_0.pb y=y=$case/test_data_set_0/input_1.pb
"$ebb" "${run[@]}" --input "$y" --input "$x"
"$ebb" "${run[@]}" --input "x=$folder/output_0.npy" "$y"
says '"min": -5, "max": 1, "mean": -2' inspect --json "$folder/output_0.npy"
says "failed: ebb: the input 'y' is missing; the model needs --input x=FILE (f32 [3])" "${run[@]}" --input "$x"
says "failed: ebb: 'z=1' names no input" "${run[@]}" --input z=1
says "'x' must be [3], not [4]" "${run[@]}" --input "x=$folder/scales.npy" "$y"
