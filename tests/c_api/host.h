// What the tests of the C API share: a context with a model and a graph, and checks of errors.
#pragma once

#include <doctest/doctest.h>
#include <ebb/ebb_c.h>

#include <string>
#include <vector>

namespace ebb::test {

using Floats = std::vector<float>;
using Int64s = std::vector<std::int64_t>;

/// "2 ebb_relu: ..." for an error with the status 2, and "" for success.
inline std::string outcome(ebb_status status) {
  return status == EBB_OK ? "" : std::to_string(status) + ' ' + ebb_last_error();
}

/// Releases all that it has made, so that a sanitizer sees any leak.
class Host {
  std::vector<ebb_handle> handles_;

 public:
  ~Host() {
    for (const ebb_handle handle : handles_) ebb_release(handle);
  }

  /// Calls a function whose one result is a handle.
  ebb_handle make(auto function, auto... arguments) {
    ebb_handle handle = 0;
    REQUIRE(outcome(function(arguments..., &handle)) == "");
    return handles_.emplace_back(handle);
  }

  ebb_expr input(const Int64s& shape, const Floats& values) {
    return make(ebb_graph_input, graph, shape.data(), shape.size(), EBB_F32, values.data(),
                values.size() * sizeof(float));
  }

  static Floats read(ebb_expr x, std::size_t count) {
    Floats values(count);
    REQUIRE(outcome(ebb_expr_read(x, EBB_F32, values.data(), count * sizeof(float))) == "");
    return values;
  }

  const ebb_option one_thread[2] = {{"threads", 1}, {}};
  const ebb_context context = make(ebb_context_create, "cpu", one_thread);
  const ebb_scope model = make(ebb_model_create, context, nullptr);
  const ebb_graph graph = make(ebb_graph_create, context, nullptr);
};

}  // namespace ebb::test
