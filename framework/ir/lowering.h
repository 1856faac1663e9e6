// What an op's lowering works with: views of its inputs, and the means to add steps.
#pragma once

#include "devices/primitives/backend.h"
#include "framework/ir/lowered_graph.h"
#include "framework/ir/tape.h"

namespace ebb::detail {

/// An op is lowered only if it has an element to give, but its inputs may be empty. Steps with an
/// empty result are dropped.
class Lowering {
 public:
  /// What a run is given at one address.
  struct Binding {
    TypeId type = 0;
    Layout layout = Layout::row_major;
    bool unaligned = false, is_parameter = false, is_wrapped = false;
    bool is_frozen = false;  ///< a parameter, in a read that no gradient is expected to follow
    /// If not 0, the binding that has the same values in bf16. The next has them in f16.
    std::uint32_t rounded = 0;
  };

  /// With `has_loops`, a first axis is never made the innermost, as it may count a loop's rows.
  Lowering(const Tape& tape, LoweredGraph& lowered, List<Binding> bindings, bool has_loops);

  // For the planner.
  /// Makes `id` the current node, whose device new buffers and steps take.
  void visit(NodeId id);
  /// Lowers the op whose first output is `id`. Outputs that have been bound keep their views.
  void lower(NodeId id);
  void bind(NodeId id, const View& view);
  const View& view(NodeId id) const { return views_[id]; }
  View binding(std::uint32_t slot) const;
  /// Whether its memory may change between runs.
  bool is_borrowed(std::uint32_t slot) const {
    return bindings_[slot].is_parameter || bindings_[slot].is_wrapped;
  }
  Layout binding_layout(std::uint32_t slot) const { return bindings_[slot].layout; }

  // The current node.
  const Op& op() const { return *tape_.signature(node_).op; }
  Attributes attributes() const { return tape_.signature(node_).attributes; }
  std::size_t inputs() const { return tape_.signature(node_).arity; }
  std::size_t outputs() const { return tape_.signature(node_).outputs.size(); }
  const View& input(std::size_t i = 0) const { return views_[tape_.operands(node_)[i]]; }
  const Type& type(std::size_t k = 0) const { return tape_.type(node_ + static_cast<NodeId>(k)); }
  void* payload() const { return tape_[node_].value; }
  /// For an op whose outputs are on several devices: the one that new buffers and steps take.
  void use_device_of(std::size_t k) { device_ = type(k).device; }
  /// Sets the next output, converting to its type if need be.
  void give(const View& view);

  // Views.
  View allocate(const Shape& shape, DType dtype, Layout layout = Layout::row_major);
  /// Laid out like the first input of that shape that decides, as a chain of ops should keep one
  /// order of axes.
  View allocate_like(std::span<const View> inputs, const Shape& shape, DType dtype);
  /// Of the first output's type and shape.
  View constant(double value) const;
  /// The view itself, or else a copy that is dense, aligned and of that type.
  View dense(const View& view, DType dtype, Layout layout = Layout::row_major);
  View dense(const View& view, Layout layout = Layout::row_major) {
    return dense(view, view.dtype, layout);
  }
  /// Whether the current node may call an optional primitive: its device offers that, and the node
  /// will not be in a loop. Types need no asking, since legalize() casts where it must.
  bool offers(const Primitive& primitive) const {
    return !may_loop() && backend().offers(primitive);
  }
  bool may_loop() const { return !loop_ends_.empty() && node_ < loop_ends_[node_]; }
  Backend& backend() const;
  bool is_frozen(const View& view) const {
    return view.buffer < bindings_.size() && bindings_[view.buffer].is_frozen;
  }
  /// A dense copy of [batch, lines, length] with zeros after it, to make up the given sizes.
  View padded(const View& view, std::int64_t lines, std::int64_t length);
  /// A node's value, dense. It is copied once at most, however many routes take rows of it.
  View dense_value(NodeId id, Layout layout);
  /// Copies only if it must.
  View reshape(const View& view, const Shape& shape);
  /// Dense values of the node's element type as the rows of a new first axis, read in place through
  /// an index table. Only program(), copy() and dense() can take the result.
  View table(std::span<const Row> rows, const Shape& row_shape, Layout layout);
  /// The same for rows of a recipe. They point only into `targets`.
  View table(std::size_t first, std::size_t count, std::span<const BufferId> targets,
             const Shape& row_shape, Layout layout);
  /// Adds that many rows, which fill_tables() fills for the current node.
  TableRecipe& add_recipe(std::size_t rows);
  TableRecipe& last_recipe() { return lowered_.recipes.back(); }
  /// Holds at least that many zero bytes.
  BufferId zeros(std::size_t bytes);
  /// The rows' offsets, as a vector of i64.
  View integers(std::size_t first, std::size_t count);
  /// Uniform numbers from a random stream, or from one for each row, numbered in row-major order
  /// whatever the layout in memory. Only program() can take the result.
  View draws(const View& streams, const Shape& shape, DType dtype);
  /// The numbers from 0 up, which `dtype` holds exactly. Only program() can take the result.
  View positions(std::int64_t count, DType dtype);
  /// The view, of the first input's device, on the current one.
  View transfer(const View& view);

  // Steps.
  /// Stores `formula(const Scalar* inputs)`. Up to four inputs are broadcast to the output's shape.
  template <class Formula>
  void program(const View& output, std::span<const View> inputs, const Formula& formula) {
    if (output.shape.size() == 0) return;
    ScalarWriter writer(lowered_.code);
    const std::array<Scalar, 4> loaded = begin_program(writer, output, inputs);
    end_program(output, Scalar(formula(loaded.data())).position(writer));
  }
  /// The same into a new buffer of the first output's type, laid out like the inputs.
  template <class Formula>
  View program(std::span<const View> inputs, const Formula& formula) {
    const View output = allocate_like(inputs, type().shape, type().dtype);
    program(output, inputs, formula);
    return output;
  }
  /// The same on the node's own inputs.
  template <class Formula>
  View program(const Formula& formula) {
    std::array<View, 4> views;
    for (std::size_t i = 0; i < inputs(); ++i) views.at(i) = input(i);
    return program(std::span(views.data(), inputs()), formula);
  }
  void copy(const View& to, const View& from);
  /// The operands must be as the primitive demands. If an input is empty, the results are zero.
  void call(const Primitive& primitive, std::initializer_list<View> inputs,
            std::initializer_list<View> outputs);
  void call(const Primitive& primitive, std::initializer_list<View> inputs, const View& output) {
    call(primitive, inputs, std::initializer_list<View>{output});
  }
  /// Runs a kernel that is no primitive. It gets the inputs' addresses and then the output's.
  void call(KernelMaker maker, std::span<const View> inputs, const View& output);

  /// Channels last if the first input that decides is so.
  Layout layout_like(std::span<const View> inputs, const Shape& shape) const;

 private:
  /// Whether a value may take any order of axes from its inputs. Small ones transpose for nothing.
  bool keeps_order(const Shape& shape) const;
  BufferId add_buffer(Storage::Kind kind, std::size_t bytes, std::size_t first = 0);
  Step& add_step(Step::Kind kind, std::span<const View> inputs, std::span<const View> outputs);
  std::array<Scalar, 4> begin_program(ScalarWriter& writer, const View& output,
                                      std::span<const View> inputs);
  void end_program(const View& output, std::uint8_t value);

  const Tape& tape_;
  LoweredGraph& lowered_;
  List<Binding> bindings_;
  /// By node: where the latest loop that it depends on ends. Empty if there are no loops.
  List<NodeId> loop_ends_;
  List<View> views_;
  List<bool> bound_;
  NodeId node_ = 0, next_output_ = 0;
  DeviceId device_ = 0;

  /// The last dense copy made from each buffer: a gradient often needs what the forward op made.
  struct Copy {
    View from, to;
  };
  List<Copy> copies_;
  BufferId zeros_ = View::no_buffer;  ///< the latest
  List<std::uint32_t> last_copy_;     ///< by buffer, counting from 1
  Map<std::pair<NodeId, Layout>, View> dense_values_;
  Map<BufferId, Copy> padded_;  ///< the latest of each buffer
};

}  // namespace ebb::detail
