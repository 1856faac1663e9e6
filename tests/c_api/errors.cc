// Bad handles, arguments and options give a code and a message, and change nothing.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <thread>

#include "tests/c_api/host.h"

namespace ebb::test {

TEST_CASE_FIXTURE(Host, "a null, made-up or mistaken handle is an error that keeps the result") {
  ebb_expr y = 77;
  CHECK(outcome(ebb_relu(0, &y)) == "2 ebb_relu: `x` is a null handle");
  CHECK(outcome(ebb_relu(graph, &y)) == "2 ebb_relu: `x` is an ebb_graph, not an ebb_expr");
  CHECK(outcome(ebb_release(0)) == "2 ebb_release: `handle` is a null handle");
  for (const ebb_handle made_up : {ebb_handle{1}, ~ebb_handle{0}, graph + (ebb_handle{1} << 32)}) {
    CHECK(ebb_graph_clear(made_up) == EBB_INVALID_HANDLE);
  }
  const ebb_expr pieces[] = {input({1}, {1}), model};
  CHECK(ebb_stack(pieces, 2, 0, &y) == EBB_INVALID_HANDLE);
  CHECK(y == 77);
}

TEST_CASE_FIXTURE(Host, "a released handle stays stale when another takes its place") {
  const ebb_tensor_map old = make(ebb_tensor_map_create);
  REQUIRE(ebb_release(old) == EBB_OK);
  const ebb_tensor_map fresh = make(ebb_tensor_map_create);
  std::size_t count = 0;
  CHECK(outcome(ebb_tensor_map_count(old, &count))
            .starts_with("2 ebb_tensor_map_count: `map` is stale"));
  CHECK(ebb_release(old) == EBB_INVALID_HANDLE);
  CHECK(ebb_tensor_map_count(fresh, &count) == EBB_OK);
}

TEST_CASE_FIXTURE(Host, "expressions end when they or their graph are released, or it is cleared") {
  double value = 0;
  const ebb_expr x = input({}, {3}), y = make(ebb_square, x);
  REQUIRE(ebb_release(x) == EBB_OK);
  CHECK(ebb_expr_item(x, &value) == EBB_INVALID_HANDLE);
  CHECK(read(y, 1) == Floats{9});
  const ebb_tensor_map in_its_place = make(ebb_tensor_map_create);
  REQUIRE(ebb_graph_clear(graph) == EBB_OK);
  CHECK(ebb_expr_item(y, &value) == EBB_INVALID_HANDLE);
  CHECK(ebb_release(in_its_place) == EBB_OK);
  const ebb_expr z = input({}, {4});
  REQUIRE(ebb_release(graph) == EBB_OK);
  CHECK(ebb_expr_item(z, &value) == EBB_INVALID_HANDLE);
}

TEST_CASE_FIXTURE(Host, "a layer and a graph outlive the handles of their model and context") {
  const ebb_layer norm = make(ebb_rms_norm_create, model, nullptr, 2, nullptr);
  REQUIRE(ebb_release(context) == EBB_OK);
  REQUIRE(ebb_release(model) == EBB_OK);
  CHECK(read(make(ebb_layer_apply, norm, input({2}, {3, -3})), 2)[1] == doctest::Approx(-1));
}

TEST_CASE_FIXTURE(Host, "Ebb's errors keep their message, and name no line of the library") {
  ebb_expr y = 0;
  const ebb_expr x = input({2, 3}, Floats(6));
  CHECK(outcome(ebb_matmul(x, x, &y)) ==
        "1 ebb_matmul: matmul: cannot multiply [2, 3] by [2, 3]: the inner sizes 3 and 2 differ");
  const ebb_graph other = make(ebb_graph_create, context, nullptr);
  CHECK(ebb_add(x, make(ebb_eye, other, 3, nullptr), &y) == EBB_FAILED);
  CHECK(ebb_graph_backward(other, make(ebb_sum, x)) == EBB_FAILED);
  CHECK(ebb_context_create("abacus", nullptr, &y) == EBB_FAILED);
  CHECK(ebb_load("no such file", model, nullptr, nullptr) == EBB_FAILED);
}

TEST_CASE_FIXTURE(Host, "pointers, sizes, types and counts are checked") {
  const std::int64_t shape[9] = {2, 1, 1, 1, 1, 1, 1, 1, 1};
  alignas(float) char data[12] = {};
  ebb_expr y[3];
  const auto enter = [&](std::size_t rank, ebb_dtype dtype, const void* from, std::size_t bytes) {
    return outcome(ebb_graph_input(graph, shape, rank, dtype, from, bytes, y));
  };
  CHECK(enter(1, EBB_F32, data, 12) == "3 ebb_graph_input: f32 [2] takes 8 bytes, not 12");
  CHECK(enter(1, EBB_F32, nullptr, 8) == "3 ebb_graph_input: `data` is a null pointer");
  CHECK(enter(1, 9, data, 8) == "3 ebb_graph_input: 9 is no ebb_dtype");
  CHECK(enter(9, EBB_F32, data, 8) == "3 ebb_graph_input: a shape has at most 8 axes, not 9");
  CHECK(enter(1, EBB_F32, data + 1, 8).starts_with("3 ebb_graph_input: `data` is not aligned"));
  CHECK(enter(1, EBB_F16, data, 4).starts_with("3 ebb_graph_input: only a tensor of f16"));

  const ebb_expr x = input({2}, {1, 2});
  CHECK(ebb_expr_read(x, EBB_F64, data, 8) == EBB_INVALID_ARGUMENT);
  CHECK(outcome(ebb_unbind(x, 0, y, 3)) == "3 ebb_unbind: there are 2 pieces, but room for 3");
  CHECK(outcome(ebb_expr_read_into(x, make(ebb_tensor_zeros, context, shape, 1, EBB_I32))) ==
        "3 ebb_expr_read_into: the value is f32 [2] on cpu, but the tensor is i32 [2] on cpu");
  CHECK(outcome(ebb_scope_parameter_at(model, 0, y)) ==
        "3 ebb_scope_parameter_at: the index is 0, but the count is 0");
}

TEST_CASE_FIXTURE(Host, "a bad option or a null result adds no layer") {
  ebb_layer layer = 0;
  const auto create = [&](std::vector<ebb_option> options) {
    options.push_back({});
    return outcome(ebb_linear_create(model, "a", 2, 2, options.data(), &layer));
  };
  const std::string start = "3 ebb_linear_create: ";
  CHECK(create({{"bais", 0}}) == start + "there is no option \"bais\"; there are bias");
  CHECK(create({{"bias", 2}}) == start + "the option \"bias\" is from 0 to 1, not 2");
  CHECK(create({{"bias", NAN}}).starts_with(start + "the option \"bias\" is a whole number"));
  CHECK(create({{"bias", 0}, {"bias", 1}}) ==
        start + "the option \"bias\" is given more than once");
  CHECK(outcome(ebb_linear_create(model, "a", 2, 2, nullptr, nullptr)) ==
        start + "`layer` is a null pointer");
  std::size_t count = 1;
  REQUIRE(ebb_scope_parameter_count(model, &count) == EBB_OK);
  CHECK(count == 0);
}

TEST_CASE_FIXTURE(Host, "a layer refuses operands that it has no use for") {
  ebb_expr x = input({1, 2}, {1, 2});
  const ebb_layer linear = make(ebb_linear_create, model, "a", 2, 2, nullptr);
  CHECK(outcome(ebb_layer_attend(linear, x, x, 0, &x)) ==
        "3 ebb_layer_attend: this layer takes no memory");
  CHECK(outcome(ebb_layer_attend(linear, x, 0, x, &x)) ==
        "3 ebb_layer_attend: this layer takes no mask");
  const ebb_layer decoder = make(ebb_transformer_decoder_block_create, model, "b", 2, 1, nullptr);
  CHECK(ebb_layer_apply(decoder, x, &x) == EBB_INVALID_ARGUMENT);
}

TEST_CASE_FIXTURE(Host, "a memory limit is an error, after which the context still works") {
  const ebb_option limit[] = {{"memory_limit", 1}, {"threads", 1}, {}};
  const ebb_context small = make(ebb_context_create, "cpu", limit);
  const std::int64_t large = 1 << 20, few = 4;
  ebb_tensor tensor = 0;
  CHECK(ebb_tensor_zeros(small, &large, 1, EBB_F32, &tensor) == EBB_FAILED);
  make(ebb_tensor_zeros, small, &few, 1, EBB_F32);
}

TEST_CASE_FIXTURE(Host, "threads make handles at once, and each has its own message") {
  REQUIRE(ebb_release(0) == EBB_INVALID_HANDLE);
  std::atomic<int> right = 0;
  const auto work = [&](double own) {
    ebb_graph mine = 0;
    right += *ebb_last_error() == '\0';
    ebb_graph_create(context, nullptr, &mine);
    for (int i = 0; i < 200; ++i) {
      ebb_expr x = 0;
      double value = 0;
      ebb_graph_input(mine, nullptr, 0, EBB_F64, &own, sizeof own, &x);
      right += ebb_expr_item(x, &value) == EBB_OK && value == own;
      if (i % 50 == 0) ebb_graph_clear(mine);
    }
    ebb_release(mine);
    ebb_graph_clear(mine);
  };
  { const std::jthread first(work, 0.1), second(work, 0.2); }
  CHECK(right == 2 * 201);
  CHECK(std::string(ebb_last_error()) == "ebb_release: `handle` is a null handle");
}

TEST_CASE_FIXTURE(Host, "a forked child can use handles while another thread was using the table") {
  std::atomic<bool> has_started = false;
  const std::jthread busy([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); has_started = true) ebb_graph_set_training(graph, 1);
  });
  while (!has_started) std::this_thread::yield();
  for (int i = 0; i < 10; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(10);
      _exit(ebb_scope_set_trainable(model, 1));
    }
    int status = -1;
    waitpid(child, &status, 0);
    REQUIRE(status == 0);
  }
}

}  // namespace ebb::test
