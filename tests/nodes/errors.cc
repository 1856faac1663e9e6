// Bad operands: each error comes as the op is written, and names the op, the fault and the line.
#include "tests/framework/training/checks.h"

/// Each use stays on one line, since compilers differ on the line of a longer one.
#define CHECK_REFUSED(action, ...) \
  CHECK_ERROR(action, __VA_ARGS__, "errors.cc:" + std::to_string(__LINE__) + ")")

namespace ebb::test {
namespace {

struct Zeros {
  Expr operator()(const Shape& shape, DType dtype = DType::f32) {
    return graph.input(shape, Numbers(shape.size()), {.dtype = dtype});
  }
  Graph graph;
};

}  // namespace

TEST_ON_DEVICES("elementwise ops refuse shapes and types that do not fit") {
  Zeros z{Graph(exact_context(device))};
  Expr a = z({2, 3}), whole = z({2, 3}, DType::i32);
  CHECK_REFUSED(a + z({2}), "add:", "[2, 3]", "[2]");
  CHECK_REFUSED(a - z({3, 3}), "subtract:", "[2, 3]", "[3, 3]");
  CHECK_REFUSED(a *= z({0}), "multiply:", "[2, 3]", "[0]");
  CHECK_REFUSED(a / z({3}, DType::f64), "divide:", "f32", "f64");
  CHECK_REFUSED(pow(a, z({4})), "pow:", "[2, 3]", "[4]");
  CHECK_REFUSED(maximum(a, z({4})), "maximum:", "[2, 3]", "[4]");
  CHECK_REFUSED(whole + (std::int64_t{1} << 40), "add:", "i32 cannot hold");
  CHECK_REFUSED(whole / z({2}, DType::i64), "divide:", "[2, 3]", "[2]");
  CHECK_REFUSED(sqrt(whole), "sqrt:", "i32");
  CHECK_REFUSED(clamp(whole, 0.5), "clamp:", "i32", "0.5");
  CHECK_REFUSED(glu(a), "glu:", "halve", "[2, 3]");
  CHECK_REFUSED(nextafter(a, z({3}, DType::f64)), "nextafter:", "f32", "f64");
  CHECK_REFUSED(leaky_relu(whole), "leaky_relu:", "i32");
  CHECK_REFUSED(tanh(Expr()), "tanh:");
  CHECK_REFUSED(dropout(whole, 0.5), "dropout:", "i32");
  CHECK_REFUSED(dropout(a, 1.5), "dropout:", "1.5");
  CHECK_REFUSED(dropout(a, -0.5), "dropout:", "-0.5");
  CHECK_REFUSED(dropout(a, not_a_number), "dropout:", "nan");
  CHECK(z.graph.statistics().kernels_run == 0);
  CHECK(sum(a + 1).item() == 6);
}

TEST_ON_DEVICES("reductions and losses refuse bad axes, lists and labels") {
  const Context context = exact_context(device);
  Zeros z{Graph(context)};
  const Expr a = z({2, 3}), whole = z({2}, DType::i64);
  const std::vector<Expr> nothing;
  CHECK_REFUSED(sum(a, 2), "sum:", "axis 2", "[2, 3]");
  CHECK_REFUSED(mean(a, -3), "mean:", "axis -3", "[2, 3]");
  CHECK_REFUSED(min(a, {1, -1}), "min:", "twice");
  CHECK_REFUSED(max(z({0, 3}), 0), "max:", "[0, 3]");
  CHECK_REFUSED(argmax(z({0})), "argmax:", "[0]");
  CHECK_REFUSED(argmin(z({2, 0})), "argmin:", "[2, 0]");
  CHECK_REFUSED(argmax(Expr()), "argmax:");
  CHECK_REFUSED(argmin(a, 2), "argmin:", "[2, 3]");
  CHECK_REFUSED(sum(whole, 1), "sum:", "axis 1");
  CHECK_REFUSED(max(z({0}, DType::i64)), "max:", "empty");
  CHECK_REFUSED(logsumexp(whole), "logsumexp:", "i64");
  CHECK_REFUSED(sum(nothing), "sum:", "empty");
  CHECK_REFUSED(mean(nothing), "mean:", "empty");
  CHECK_REFUSED(sum({a, z({3})}), "sum:", "[2, 3]", "[3]");
  CHECK_REFUSED(mean({a, z({3, 2})}), "mean:", "[2, 3]", "[3, 2]");
  CHECK_REFUSED(mean({a, z({2, 3}, DType::f64)}), "mean:", "f32", "f64");
  CHECK_REFUSED(mean({a, Expr()}), "mean:");
  CHECK_REFUSED(softmax(a, 2), "softmax:", "[2, 3]");
  CHECK_REFUSED(log_softmax(z({})), "log_softmax:", "[]");
  CHECK_REFUSED(cross_entropy(a, 0), "cross_entropy:", "[2, 3]");
  CHECK_REFUSED(cross_entropy(whole, 0), "cross_entropy:", "i64");
  CHECK_REFUSED(cross_entropy(a, z({2})), "cross_entropy:", "f32");
  CHECK_REFUSED(cross_entropy(a, z({3}, DType::i64)), "cross_entropy:", "[2, 3]", "[3]");
  CHECK_REFUSED(cross_entropy(z({3}), 3), "cross_entropy:", "index 3", "[0, 3)");
  CHECK_REFUSED(cross_entropy(z({3}), -1), "cross_entropy:", "index -1");
  CHECK_REFUSED(cross_entropy(z({3}), 1LL << 32), "cross_entropy:", "index 4294967296");
  const Expr labels = z.graph.input({2}, std::vector{0, 3});
  CHECK_REFUSED(cross_entropy(a, labels), "cross_entropy:", "index 3");
  CHECK_REFUSED(cross_entropy(a, cast(z({2}) - 2, DType::i32)), "cross_entropy:", "index -2");
  CHECK_REFUSED(cross_entropy(a, z.graph.input(labels.to_tensor())), "cross_entropy:", "index 3");
  if (device == "gpu") {
    const Expr far = to_device(whole, context.device("cpu"));
    CHECK_REFUSED(cross_entropy(a, far), "cross_entropy:", "cpu");
  }
}

TEST_ON_DEVICES("shaping ops refuse shapes that do not fit") {
  Zeros z{Graph(exact_context(device))};
  const Expr a = z({2, 3}), deep = z({1, 1, 1, 1, 1, 1, 1, 1});
  const std::vector<Expr> nothing;
  CHECK_REFUSED(reshape(a, {4}), "reshape:", "[2, 3]", "[4]");
  CHECK_REFUSED(reshape(a, {4, -1}), "reshape:", "[2, 3]", "[4, -1]");
  CHECK_REFUSED(reshape(a, {-1, -1}), "reshape:", "[-1, -1]");
  CHECK_REFUSED(reshape(a, {-2, -3}), "reshape:", "[-2, -3]");
  CHECK_REFUSED(reshape(z({0}), {0, -1}), "reshape:", "[0, -1]");
  CHECK_REFUSED(flatten(a, 2), "flatten:", "[2, 3]");
  CHECK_REFUSED(unsqueeze(a, 3), "unsqueeze:", "[2, 3]");
  CHECK_REFUSED(unsqueeze(deep, 0), "unsqueeze:", "8 axes");
  CHECK_REFUSED(squeeze(a, 0), "squeeze:", "[2, 3]");
  CHECK_REFUSED(broadcast_to(a, {3}), "broadcast_to:", "[2, 3]", "[3]");
  CHECK_REFUSED(broadcast_to(a, {-1, 2, 3}), "broadcast_to:", "[-1, 2, 3]");
  CHECK_REFUSED(transpose(z({3})), "transpose:", "[3]");
  CHECK_REFUSED(permute(a, {1}), "permute:", "[2, 3]");
  CHECK_REFUSED(permute(a, {0, 0}), "permute:", "twice");
  CHECK_REFUSED(slice(a, 1, 1, 4), "slice:", "from 1 to 4", "[2, 3]");
  CHECK_REFUSED(slice(a, 1, 2, 1), "slice:", "from 2 to 1");
  CHECK_REFUSED(slice(a, 0, -3, 1), "slice:", "from -3 to 1");
  CHECK_REFUSED(split(a, {1, 1}, 1), "split:", "[2, 3]");
  CHECK_REFUSED(split(a, {-1, 3}), "split:", "[2, 3]");
  CHECK_REFUSED(split(a, {}), "split:", "[2, 3]");
  CHECK_REFUSED(chunk(a, 2, 1), "chunk:", "[2, 3]");
  CHECK_REFUSED(chunk(a, 0), "chunk:", "[2, 3]");
  CHECK_REFUSED(concatenate(nothing), "concatenate:", "empty");
  CHECK_REFUSED(concatenate({a, z({2, 4})}), "concatenate:", "[2, 3]", "[2, 4]");
  CHECK_REFUSED(concatenate({a, z({3})}), "concatenate:", "[2, 3]", "[3]");
  CHECK_REFUSED(concatenate({a, z({2, 3}, DType::u8)}), "concatenate:", "f32", "u8");
  CHECK_REFUSED(stack({a, z({3, 2})}), "stack:", "[2, 3]", "[3, 2]");
  CHECK_REFUSED(stack({a, a}, 3), "stack:", "[2, 3]");
  CHECK_REFUSED(stack({deep, deep}), "stack:", "8 axes");
  CHECK(z.graph.statistics().kernels_run == 0);
}

TEST_ON_DEVICES("products, convolution, pooling and layers refuse shapes that do not fit") {
  const Context context = exact_context(device);
  Zeros z{Graph(context)};
  const Expr a = z({2, 3}), image = z({4, 5, 6}), filters = z({2, 4, 3, 3});
  CHECK_REFUSED(matmul(a, z({2})), "matmul:", "[2, 3]", "[2]");
  CHECK_REFUSED(matmul(a, z({})), "matmul:", "[2, 3]", "[]");
  CHECK_REFUSED(matmul(image, z({3, 6, 1})), "matmul:", "[4, 5, 6]", "[3, 6, 1]");
  CHECK_REFUSED(matmul(a, z({3}, DType::f64)), "matmul:", "f32", "f64");
  CHECK_REFUSED(linear(z({2}), a), "linear:", "[2, 3]", "[2]");
  CHECK_REFUSED(linear(a, z({3})), "linear:", "[3]");
  CHECK_REFUSED(linear(a, a, z({1})), "linear:", "[2, 3]", "[1]");
  CHECK_REFUSED(conv2d(a, filters), "conv2d:", "[2, 3]");
  CHECK_REFUSED(conv2d(image, a), "conv2d:", "[2, 3]");
  CHECK_REFUSED(conv2d(z({3, 5, 6}), filters), "conv2d:", "[3, 5, 6]", "[2, 4, 3, 3]");
  CHECK_REFUSED(conv2d(image, filters, z({4})), "conv2d:", "[2, 4, 3, 3]", "[4]");
  CHECK_REFUSED(conv2d(image, filters, z({2}, DType::f64)), "conv2d:", "f32", "f64");
  CHECK_REFUSED(conv2d(image, filters, {.stride = 0}), "conv2d:", "stride");
  CHECK_REFUSED(conv2d(image, filters, {.padding = -1}), "conv2d:", "padding");
  CHECK_REFUSED(conv2d(image, filters, {.dilation = 3}), "conv2d:", "[4, 5, 6]", "7 cells");
  CHECK_REFUSED(conv2d(image, filters, {.groups = 3}), "conv2d:", "3 groups");
  CHECK_REFUSED(conv2d(image, filters, {.groups = 0}), "conv2d:", "0 groups");
  CHECK_REFUSED(max_pool2d(a), "max_pool2d:", "[2, 3]");
  CHECK_REFUSED(max_pool2d(z({1, 2, 2}, DType::u8)), "max_pool2d:", "u8");
  CHECK_REFUSED(max_pool2d(image, {.window = 6}), "max_pool2d:", "height of [4, 5, 6]");
  CHECK_REFUSED(max_pool2d(image, {.padding = 2}), "max_pool2d:", "padding 2");

  const Model model(context);
  const Linear dense(model.scope("dense"), 4, 2);
  const Conv2d maps(model.scope("maps"), 3, 2, 3);
  CHECK_REFUSED(dense(a), "linear:", "[2, 4]", "[2, 3]");
  CHECK_REFUSED(dense(Expr()), "linear:");
  CHECK_REFUSED(maps(image), "conv2d:", "[2, 3, 3, 3]", "[4, 5, 6]");
  CHECK(z.graph.statistics().kernels_run == 0);
}

TEST_CASE("composed ops name themselves and the caller's line") {
  Zeros z{Graph(exact_context("cpu"))};
  const Expr a = z({2, 3}), whole = z({2, 3}, DType::i32), list = z({2}, DType::i64);
  CHECK_REFUSED(a < z({2}), "less:", "[2, 3]", "[2]");
  CHECK_REFUSED(a == whole, "equal:", "f32 and i32; cast one of them");
  CHECK_REFUSED(whole == z({2}, DType::i64), "equal:", "[2]");
  CHECK_REFUSED(whole == z({}, DType::boolean), "equal:", "i32 and bool");
  CHECK_REFUSED(where(a > 0, a, whole), "where:", "f32", "i32");
  CHECK_REFUSED(masked_fill(a, z({4}), 0), "masked_fill:", "[4]");
  CHECK_REFUSED(clamp(a, {}, {}), "clamp:", "bound");
  CHECK_REFUSED(tril(z({3})), "tril:", "2 axes", "[3]");
  CHECK_REFUSED(digamma(whole), "digamma:", "i32");
  CHECK_REFUSED(selu(whole), "selu:", "i32");
  CHECK_REFUSED(prelu(a, z({2})), "prelu:", "[2, 3]", "[2]");
  CHECK_REFUSED(var(a, 2), "var:", "axis 2");
  CHECK_REFUSED(moment(whole, 2), "moment:", "i32");
  CHECK_REFUSED(norm(a, 0, {.p = -1}), "norm:", "-1");
  CHECK_REFUSED(cumprod(a, 2), "cumprod:", "axis 2");
  CHECK_REFUSED(median(z({2, 0}), 1), "median:", "empty");
  CHECK_REFUSED(instance_norm(a), "instance_norm:", "3 axes");
  CHECK_REFUSED(scatter(a, 1, whole, whole), "scatter:", "f32", "i32");
  CHECK_REFUSED(scatter(a, 1, z.graph.input({1, 1}, std::vector{3}), a), "scatter:", "index 3");
  CHECK_REFUSED(scatter_add(a, 1, whole, whole), "scatter_add:", "f32", "i32");
  CHECK_REFUSED(scatter_reduce(whole, 1, whole, whole, ScatterReduce::max),
                "scatter_reduce:", "i32");
  CHECK_REFUSED(index_add(a, 0, list, whole), "index_add:", "i32");
  CHECK_REFUSED(grid_sample(z({1, 1, 2, 2}), z({1, 2, 2, 3})), "grid_sample:", "[1, 2, 2, 3]");
  CHECK_REFUSED(interpolate(a, {2}, {.antialias = true}), "interpolate:", "antialias");
  CHECK_REFUSED(topk(a, 4), "topk:", "4", "[2, 3]");
  CHECK_REFUSED(sort(a, -3), "sort:", "axis -3");
  CHECK_REFUSED(slice(a, 0, 0, 2, -1), "slice:", "step");
  CHECK_REFUSED(select(a, 1, 3), "select:", "position 3");
  CHECK_REFUSED(unfold(a, 1, 4, 1), "unfold:", "[2, 3]");
  CHECK_REFUSED(pad(a, {1}), "pad:", "two numbers");
  CHECK_REFUSED(pad(a, {-2, -2}), "pad:", "-2");
  CHECK_REFUSED(pad(a, {3, 0}, {PadMode::reflect}), "pad:", "too short");
  CHECK_REFUSED(tile(a, {-1}), "tile:", "-1");
  CHECK_REFUSED(gather(a, 1, list), "gather:", "[2]", "[2, 3]");
  CHECK_REFUSED(gather(a, 1, a), "gather:", "f32");
  CHECK_REFUSED(scatter_add(a, 1, whole, z({2, 2})), "scatter_add:", "[2, 2]");
  CHECK_REFUSED(index_add(a, 1, list, a), "index_add:", "[2, 2]", "[2, 3]");
  CHECK_REFUSED(dot(a, z({2})), "dot:", "[2, 3]", "[2]");
  CHECK_REFUSED(inverse(a), "inverse:", "square", "[2, 3]");
  CHECK_REFUSED(solve(z({2, 2}), z({3})), "solve:", "[3]", "[2, 2]");
  CHECK_REFUSED(solve(z({2, 2}), z({2}, DType::f64)), "solve:", "f64");
  CHECK_REFUSED(rand_like(whole), "rand:", "i32");
  CHECK_REFUSED(multinomial(a, 4), "multinomial:", "4 of 3");
  CHECK_REFUSED(dropout2d(a, 0.5), "dropout2d:", "3 axes");
  CHECK_REFUSED(conv1d(a, z({1, 3, 2})), "conv1d:", "[1, 3, 2]", "2 channels");
  CHECK_REFUSED(conv1d(a, z({1, 2, 4})), "conv1d:", "spans 4");
  CHECK_REFUSED(conv1d(a, z({1, 2, 2}), z({2})), "conv1d:", "bias", "[1]");
  CHECK_REFUSED(conv1d(a, z({1, 2, 2}), {.stride = {1, 1}}), "conv1d:", "stride");
  CHECK_REFUSED(conv3d(a, a), "conv3d:", "depth");
  CHECK_REFUSED(conv_transpose1d(a, z({2, 1, 2}), {.output_padding = 1}), "output padding");
  CHECK_REFUSED(conv_transpose1d(a, z({2, 1, 2}), {.padding = 2}), "leaves nothing");
  CHECK_REFUSED(avg_pool1d(a, {.padding = 2}), "avg_pool1d:", "padding 2");
  CHECK_REFUSED(adaptive_max_pool1d(a, 0), "adaptive_max_pool1d:", "size");
  CHECK_REFUSED(interpolate(a, {0}), "interpolate:", "[0]");
  CHECK_REFUSED(interpolate(a, {1LL << 50}), "interpolate:", "too long");
  CHECK_REFUSED(arange(z.graph, -1), "arange:", "-1");
  CHECK_REFUSED(mse_loss(z({2}), z({2, 1})), "mse_loss:", "[2]", "[2, 1]", "reshape");
  CHECK_REFUSED(huber_loss(a, a, {.delta = -1}), "huber_loss:", "-1");
  CHECK_REFUSED(cross_entropy(a, list, {.weight = z({2})}), "cross_entropy:", "[3]", "[2]");
  CHECK_REFUSED(cross_entropy(a, list, {.label_smoothing = 2}), "label_smoothing");
  CHECK_REFUSED(ctc_loss(a, list, {.blank = 3}), "ctc_loss:", "blank 3");
  CHECK(z.graph.statistics().kernels_run == 0);
}

}  // namespace ebb::test
