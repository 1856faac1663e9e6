// Loading and running an ONNX model from C.
#include "tests/c_api/host.h"
#include "tests/framework/files/scratch_folder.h"
#include "tests/nodes/onnx/wire_format.h"

namespace ebb::test {
namespace {

/// y = relu(x w), for x [any, 2].
std::string small_model() {
  using namespace testing::wire;
  return model(input("x", f32, {-1, 2}) + floats("w", {2, 2}, {1, -2, 3, -4}) +
               node("MatMul", {"x", "w"}, "product") + node("Relu", {"product"}, "y") +
               output("y"));
}

}  // namespace

TEST_CASE_FIXTURE(Host, "an ONNX file describes its inputs and outputs, and runs") {
  const testing::ScratchFolder folder;
  const std::string path = folder.write("model.onnx", small_model());
  const ebb_onnx onnx = make(ebb_onnx_load, model, path.c_str(), nullptr, 0);
  std::size_t inputs = 0, outputs = 0, rank = 0;
  const char *first = "", *last = "";
  ebb_dtype dtype = EBB_I8;
  std::int64_t shape[EBB_MAX_RANK];
  for (const ebb_status status :
       {ebb_onnx_input_count(onnx, &inputs), ebb_onnx_output_count(onnx, &outputs),
        ebb_onnx_input_name(onnx, 0, &first), ebb_onnx_output_name(onnx, 0, &last),
        ebb_onnx_input_dtype(onnx, 0, &dtype), ebb_onnx_input_shape(onnx, 0, shape, &rank)}) {
    REQUIRE(status == EBB_OK);
  }
  CHECK(std::vector{inputs, outputs} == std::vector<std::size_t>{1, 1});
  CHECK(std::string(first) + last == "xy");
  CHECK(dtype == EBB_F32);
  CHECK(Int64s(shape, shape + rank) == Int64s{-1, 2});

  ebb_expr x = input({1, 2}, {1, 1}), y = 0;
  CHECK(ebb_onnx_apply(onnx, graph, nullptr, 0, &y, 1) == EBB_FAILED);
  REQUIRE(outcome(ebb_onnx_apply(onnx, graph, &x, 1, &y, 1)) == "");
  CHECK(read(y, 2) == Floats{4, 0});
}

TEST_CASE_FIXTURE(Host, "an ONNX model in memory gives an inner value, and a broken one an error") {
  const std::string bytes = small_model();
  const char* const inner = "product";
  ebb_handle y = 0;
  CHECK(ebb_onnx_load_bytes(model, bytes.data(), bytes.size() - 3, nullptr, 0, &y) == EBB_FAILED);
  const ebb_onnx onnx = make(ebb_onnx_load_bytes, model, bytes.data(), bytes.size(), &inner, 1);
  const ebb_expr x = input({1, 2}, {1, 1});
  REQUIRE(outcome(ebb_onnx_apply(onnx, graph, &x, 1, &y, 1)) == "");
  CHECK(read(y, 2) == Floats{4, -6});
}

}  // namespace ebb::test
