// The table of op cases: matrix products, convolution and pooling.
#include "tools/op_table/row.h"

namespace ebb::test {
namespace {

Row matmul_row(const Shape& left, const Shape& right) {
  return {"matmul",
          {any(left), any(right)},
          [](Exprs x) { return matmul(x[0], x[1]); },
          [](Arrays a) { return naive::matmul(a[0], a[1]); }};
}

Expr linear_of(Exprs x) { return x.size() > 2 ? linear(x[0], x[1], x[2]) : linear(x[0], x[1]); }

}  // namespace

// clang-format off
Rows product_rows() {
  const Input images = any({2, 3, 4, 5}), small_filters{{2, 3, 2, 2}, -1, 1};
  return {
    // Matrix products
    matmul_row({4}, {4}),
    matmul_row({4}, {4, 5}),
    matmul_row({3, 4}, {4}),
    matmul_row({7, 9}, {9, 17}),
    matmul_row({3, 1}, {1, 5}),
    matmul_row({1, 1}, {1, 1}),
    matmul_row({3}, {2, 3, 4}),
    matmul_row({2, 3, 4}, {4}),
    matmul_row({2, 3, 4}, {4, 5}),
    matmul_row({5, 3}, {2, 3, 4}),
    matmul_row({2, 3, 4}, {2, 4, 1}),
    matmul_row({1, 2, 3}, {2, 3, 4}),
    matmul_row({2, 1, 2, 4}, {3, 4, 1}),
    matmul_row({4}, {2, 3, 4, 5}),
    matmul_row({2, 1, 2, 1, 1, 1, 2, 3}, {2, 1, 1, 1, 2, 3, 2}),
    matmul_row({3, 0}, {0, 5}),
    matmul_row({0}, {0}),
    matmul_row({0, 4}, {4, 5}),
    matmul_row({3, 4}, {0, 4, 5}),
    {"matmul(x, x)", {any({4, 4})}, [](Exprs x) { return matmul(x[0], x[0]); },
     [](Arrays a) { return naive::matmul(a[0], a[0]); }},
    {"matmul of broadcasts", {any({4}), any({4, 1})},
     [](Exprs x) { return matmul(broadcast_to(x[0], {3, 4}), broadcast_to(x[1], {4, 5})); },
     [](Arrays a) {
       return naive::matmul(naive::broadcast(a[0], {3, 4}), naive::broadcast(a[1], {4, 5}));
     }},
    {"linear", {any({4}), any({5, 4})}, linear_of, naive::linear},
    {"linear", {any({4}), any({5, 4}), any({5})}, linear_of, naive::linear},
    {"linear", {any({3, 4}), any({1, 4}), any({1})}, linear_of, naive::linear},
    {"linear", {any({2, 3, 4}), any({5, 4}), any({5})}, linear_of, naive::linear},
    {"linear", {any({0, 4}), any({5, 4}), any({5})}, linear_of, naive::linear},
    {"linear", {any({3, 0}), any({5, 0}), any({5})}, linear_of, naive::linear},

    // Convolution and pooling
    {"conv2d", {images, small_filters, any({2})}, [](Exprs x) { return conv2d(x[0], x[1], x[2]); },
     [](Arrays a) { return naive::conv2d(a).value; }},
    {"conv2d, every option", {any({2, 3, 4}), any({4, 1, 2, 2})},
     [](Exprs x) {
       return conv2d(x[0], x[1],
                     {.stride = {1, 2}, .padding = {1, 0, 0, 2}, .dilation = {2, 1}, .groups = 2});
     },
     [](Arrays a) { return naive::conv2d(a, {1, 1, 0, 2}, {2, 0, 2, 1}, 2).value; }},
    {"conv2d, patches", {any({2, 8, 18}), any({1, 2, 8, 9})},
     [](Exprs x) { return conv2d(x[0], x[1], {.stride = {8, 9}}); },
     [](Arrays a) { return naive::conv2d(a, {8, 0, 0, 1}, {9, 0, 0, 1}, 1).value; }},
    {"conv2d", {any({0, 3, 4, 5}), small_filters, any({2})},
     [](Exprs x) { return conv2d(x[0], x[1], x[2]); },
     [](Arrays a) { return naive::conv2d(a).value; }},
    {"conv2d", {any({0, 4, 5}), any({2, 0, 2, 2}), any({2})},
     [](Exprs x) { return conv2d(x[0], x[1], x[2]); },
     [](Arrays a) { return naive::conv2d(a).value; }},
    {"conv2d", {images, any({0, 3, 2, 2})}, [](Exprs x) { return conv2d(x[0], x[1]); },
     [](Arrays) { return Array{{2, 0, 3, 4}, {}}; }},
    {"max_pool2d", {images}, [](Exprs x) { return max_pool2d(x[0]); },
     [](Arrays a) { return naive::max_pool2d(a[0], {2, 2}, {2}, {2}).value; }},
    {"max_pool2d of negatives, padded", {Input{{2, 3, 4}, -2, 0}},
     [](Exprs x) { return max_pool2d(x[0], {.window = 3, .stride = 1, .padding = 1}); },
     [](Arrays a) { return naive::max_pool2d(a[0], {3, 3}, {1, 1, 1}, {1, 1, 1}).value; }},
    {"max_pool2d", {any({0, 3, 4, 5})}, [](Exprs x) { return max_pool2d(x[0]); },
     [](Arrays) { return Array{{0, 3, 2, 2}, {}}; }},
  };
}
// clang-format on

}  // namespace ebb::test
