// Builds small lowered graphs by hand, to test one pass at a time.
#pragma once

#include <doctest/doctest.h>

#include <numeric>

#include "framework/passes/print.h"

namespace ebb::test {

using namespace detail;

/// Buffers are numbered as they are made, and each step is appended. The functions that make a
/// buffer give a dense view of all of it.
struct Builder : LoweredGraph {
  View buffer(Storage::Kind kind, const Shape& shape, DType dtype = DType::f32) {
    buffers.push_back({kind, 0, 0, Type{shape, dtype}.bytes()});
    return {.buffer = count(buffers) - 1,
            .dtype = dtype,
            .shape = shape,
            .strides = dense_strides(shape)};
  }
  View external(const Shape& shape) { return buffer(Storage::Kind::external, shape); }
  View temporary(const Shape& shape) { return buffer(Storage::Kind::temporary, shape); }
  View result(const Shape& shape) { return buffer(Storage::Kind::result, shape); }

  /// The dense `sources` as the rows of a new first axis.
  View table(std::initializer_list<View> sources) {
    const BufferId id = count(buffers);
    buffers.push_back({Storage::Kind::table, 0, count(rows), sources.size() * sizeof(void*)});
    List<BufferId> list;
    for (const View& source : sources) {
      rows.push_back({list.emplace_back(source.buffer), source.byte_offset()});
    }
    set_targets(id, list);
    View view = broadcast(*sources.begin(), with_rows(sources.size(), sources.begin()->shape));
    view.buffer = id;
    view.offset = 0;
    view.access = Access::table;
    return view;
  }

  /// `formula` takes a Scalar for each input.
  template <class Formula, class... Views>
  void program(const View& output, const Formula& formula, const Views&... inputs) {
    Step& step = add(Step::Kind::program, {broadcast(inputs, output.shape)...}, {output});
    step.first_instruction = count(code);
    ScalarWriter writer(code);
    std::uint8_t next = 0;
    const std::array<Scalar, sizeof...(inputs)> loads{
        ((void)inputs, Scalar(writer, {{Opcode::load, next++}}))...};
    operands.back().value = std::apply(formula, loads).position(writer);
    step.instructions = count(code) - step.first_instruction;
  }
  void copy(const View& to, const View& from) {
    program(
        to, [](Scalar x) { return x; }, from);
  }
  void call(const Primitive& primitive, std::initializer_list<View> inputs,
            std::initializer_list<View> outputs) {
    add(Step::Kind::call, inputs, outputs).primitive = count(primitives);
    primitives.push_back(primitive);
  }
  void softmax(const View& y, const View& x) {
    call(Softmax{x.dtype, false, x.shape.size() / x.shape[-1], x.shape[-1]}, {x}, {y});
  }
  /// Along one axis, which `y` keeps.
  void sum(const View& y, const View& x, int axis) {
    const auto size = [](std::int64_t a, std::int64_t b) { return a * b; };
    const std::int64_t outer =
        std::accumulate(x.shape.begin(), x.shape.begin() + axis, std::int64_t{1}, size);
    call(Reduction{Reduction::Kind::sum, x.dtype, outer, x.shape[axis], y.shape.size() / outer},
         {x}, {y});
  }
  void product(const View& c, const View& a, const View& b) {
    const std::int64_t m = a.shape[0], n = b.shape[1], k = a.shape[1];
    call(Product{a.dtype, 1, m, n, k, {false, k}, {false, n}, {false, n}}, {a, b}, {c});
  }

  /// It starts with a line break, so that the expected text can too.
  std::string text() const { return '\n' + Printer{*this}.steps(); }
  /// Runs the pass between two runs of the verifier, and gives the text.
  template <class Function>
  std::string after(const Function& pass) {
    verify(*this, "building");
    pass(*this);
    verify(*this, "the pass");
    return text();
  }
  template <class Function>
  bool is_changed_by(const Function& pass) {
    const std::string before = text();
    return after(pass) != before;
  }

 private:
  template <class Range>
  static std::uint32_t count(const Range& list) {
    return static_cast<std::uint32_t>(list.size());
  }
  Step& add(Step::Kind kind, std::initializer_list<View> inputs,
            std::initializer_list<View> outputs) {
    steps.push_back({.kind = kind,
                     .first_operand = count(operands),
                     .inputs = count(inputs),
                     .outputs = count(outputs)});
    for (const View& view : inputs) operands.push_back({view});
    for (const View& view : outputs) operands.push_back({view});
    return steps.back();
  }
};

inline void fuse_plainly(LoweredGraph& lowered) { fuse_programs(lowered); }

namespace formula {
inline constexpr auto plus = [](Scalar a, Scalar b) { return a + b; };
inline constexpr auto times = [](Scalar a, Scalar b) { return a * b; };
inline constexpr auto relu = [](Scalar a) { return max(a, 0); };
inline constexpr auto exponential = [](Scalar a) { return exp(a); };
inline constexpr auto sine = [](Scalar a) { return sin(a); };
}  // namespace formula

}  // namespace ebb::test
