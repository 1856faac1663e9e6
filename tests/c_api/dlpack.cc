// Who owns memory that is shared through DLPack, and what Ebb cannot share.
#include <dlpack/dlpack.h>

#include "tests/c_api/host.h"

namespace ebb::test {
namespace {

/// Another library's [[1, 2, 3], [4, 5, 6]], one element into its memory.
struct Foreign {
  float numbers[7] = {0, 1, 2, 3, 4, 5, 6};
  std::int64_t sizes[2] = {2, 3};
  int deletions = 0;
  DLManagedTensor managed{
      {numbers, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, sizes, nullptr, sizeof(float)},
      this,
      [](DLManagedTensor* self) { ++static_cast<Foreign*>(self->manager_ctx)->deletions; }};
};

struct Exchange : Foreign, Host {};

}  // namespace

TEST_CASE_FIXTURE(Exchange, "a borrowed tensor goes back once, when its last user is done") {
  const ebb_tensor tensor = make(ebb_tensor_from_dlpack, context, &managed);
  const ebb_expr x = make(ebb_graph_wrap, graph, tensor);
  DLManagedTensor* lent = nullptr;
  REQUIRE(ebb_tensor_to_dlpack(tensor, &lent) == EBB_OK);
  CHECK(static_cast<char*>(lent->dl_tensor.data) + lent->dl_tensor.byte_offset ==
        static_cast<void*>(numbers + 1));
  REQUIRE(ebb_release(tensor) == EBB_OK);
  lent->deleter(lent);
  CHECK(deletions == 0);
  CHECK(read(make(ebb_sum, x), 1) == Floats{21});
  REQUIRE(ebb_graph_clear(graph) == EBB_OK);
  CHECK(deletions == 1);
}

TEST_CASE_FIXTURE(Exchange, "a deleter may be null, or call Ebb") {
  managed.deleter = nullptr;
  CHECK(ebb_release(make(ebb_tensor_from_dlpack, context, &managed)) == EBB_OK);
  ebb_handle other = make(ebb_tensor_map_create);
  managed.manager_ctx = &other;
  managed.deleter = [](auto* self) { ebb_release(*static_cast<ebb_handle*>(self->manager_ctx)); };
  CHECK(ebb_release(make(ebb_tensor_from_dlpack, context, &managed)) == EBB_OK);
  CHECK(ebb_release(other) == EBB_INVALID_HANDLE);
}

TEST_CASE_FIXTURE(Exchange, "a tensor that cannot be shared stays the caller's") {
  DLTensor& given = managed.dl_tensor;
  std::int64_t transposed[] = {1, 2};
  ebb_status expected = EBB_UNSUPPORTED;
  SUBCASE("strides") { given.strides = transposed; }
  SUBCASE("type") { given.dtype = {kDLComplex, 64, 1}; }
  SUBCASE("lanes") { given.dtype.lanes = 4; }
  SUBCASE("a GPU that the context lacks") { given.device = {kDLCUDA, 0}; }
  SUBCASE("too many axes") { given.ndim = 9; }
  SUBCASE("no shape") { given.shape = nullptr, expected = EBB_INVALID_ARGUMENT; }
  SUBCASE("a negative size") { sizes[0] = -2, expected = EBB_FAILED; }
  SUBCASE("no data") { given.data = nullptr, expected = EBB_FAILED; }
  SUBCASE("misaligned data") { given.byte_offset = 1, expected = EBB_FAILED; }
  ebb_tensor tensor = 0;
  CHECK(ebb_tensor_from_dlpack(context, &managed, &tensor) == expected);
  CHECK(deletions == 0);
}

TEST_CASE_FIXTURE(Host, "a lent tensor is described as DLPack asks, and outlives all handles") {
  const std::int64_t shape[] = {1, 2};
  const std::uint16_t bits[] = {0x3f80, 0xc000};  // 1 and -2
  const ebb_tensor tensor = make(ebb_tensor_create, context, shape, 2, EBB_BF16, bits, sizeof bits);
  Floats values(2);
  REQUIRE(ebb_tensor_read(tensor, EBB_F32, values.data(), 8) == EBB_OK);
  CHECK(values == Floats{1, -2});
  DLManagedTensor* lent = nullptr;
  REQUIRE(ebb_tensor_to_dlpack(tensor, &lent) == EBB_OK);
  for (const ebb_handle handle : {tensor, graph, model, context}) ebb_release(handle);
  const DLTensor& got = lent->dl_tensor;
  CHECK(Int64s{got.device.device_type, got.device.device_id} == Int64s{kDLCPU, 0});
  CHECK(Int64s{got.dtype.code, got.dtype.bits, got.dtype.lanes} == Int64s{kDLBfloat, 16, 1});
  CHECK(Int64s(got.shape, got.shape + got.ndim) == Int64s{1, 2});
  CHECK(Int64s(got.strides, got.strides + got.ndim) == Int64s{2, 1});
  CHECK(reinterpret_cast<std::uintptr_t>(got.data) % 256 == 0);
  CHECK(static_cast<const std::uint16_t*>(got.data)[1] == 0xc000);
  lent->deleter(lent);
}

TEST_CASE_FIXTURE(Host, "indices that a borrower has overwritten are still checked") {
  const std::int64_t two = 2, indices[] = {0, 1};
  const ebb_tensor tensor = make(ebb_tensor_create, context, &two, 1, EBB_I64, indices, 16);
  DLManagedTensor* lent = nullptr;
  REQUIRE(ebb_tensor_to_dlpack(tensor, &lent) == EBB_OK);
  static_cast<std::int64_t*>(lent->dl_tensor.data)[1] = 1000;
  lent->deleter(lent);
  ebb_expr rows = 0;
  CHECK(ebb_embedding(input({2, 1}, {1, 2}), make(ebb_graph_input_tensor, graph, tensor), &rows) ==
        EBB_FAILED);
}

}  // namespace ebb::test
