// Cuts a program into pieces where only slices of its result are read, as with the gates of an
// LSTM. Each piece then has its reader's shape, so they fuse and the whole is never stored.
#include <utility>

#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

constexpr std::uint32_t no_reader = ~std::uint32_t{0};
constexpr std::int64_t max_pieces = 8;

class Splitter {
 public:
  explicit Splitter(LoweredGraph& lowered) : lowered_(lowered), readers_(lowered.buffers.size()) {
    for (const BufferId target : lowered.targets) readers_[target].only_programs = false;
  }

  /// From the last step back, so that a step's pieces can in turn split the steps that feed them.
  void run() {
    steps_.reserve(lowered_.steps.size());
    for (auto step = lowered_.steps.rbegin(); step != lowered_.steps.rend(); ++step) {
      const std::int64_t width = piece_width(*step);
      if (width == 0) {
        add(*step);
      } else {
        split(*step, width);
      }
    }
    lowered_.steps.assign(steps_.rbegin(), steps_.rend());
  }

 private:
  /// The operands that read a buffer, as a list linked through `next_`.
  struct Readers {
    std::uint32_t first = no_reader;
    bool only_programs = true;
  };

  void add(const Step& step) {
    next_.resize(lowered_.operands.size());
    for (std::uint32_t i = step.first_operand; i < step.first_operand + step.inputs; ++i) {
      Readers& readers = readers_[lowered_.operands[i].view.buffer];
      next_[i] = std::exchange(readers.first, i);
      readers.only_programs &= step.kind == Step::Kind::program;
    }
    steps_.push_back(step);
  }

  /// The width of the equal slices of the last axis that are all that is read, or 0.
  std::int64_t piece_width(const Step& step) const {
    const View& whole = lowered_.outputs(step)[0].view;
    const Readers& readers = readers_[whole.buffer];
    if (step.kind != Step::Kind::program || readers.first == no_reader || !readers.only_programs)
      return 0;
    const Shape& read = lowered_.operands[readers.first].view.shape;
    if (read.rank() == 0 || read.rank() != whole.shape.rank()) return 0;
    const std::int64_t width = read[-1], length = whole.shape[-1];
    if (width >= length || length % width != 0 || length > max_pieces * width ||
        lowered_.buffers[whole.buffer].kind != Storage::Kind::temporary ||
        !lowered_.is_whole(whole) || !is_dense(whole)) {
      return 0;
    }
    for (const StepOperand& input : lowered_.inputs(step)) {
      if (input.view.access != Access::direct) return 0;
    }
    for (std::uint32_t i = readers.first; i != no_reader; i = next_[i]) {
      const View& view = lowered_.operands[i].view;
      if (view.offset % width != 0 || view.offset >= length ||
          view != narrow(whole, read.rank() - 1, view.offset, width)) {
        return 0;
      }
    }
    return width;
  }

  void split(const Step& step, std::int64_t width) {
    const View whole = lowered_.outputs(step)[0].view;
    std::array<View, max_pieces> pieces;
    for (std::uint32_t i = readers_[whole.buffer].first; i != no_reader; i = next_[i]) {
      const std::int64_t start = lowered_.operands[i].view.offset;
      View& piece = pieces[static_cast<std::size_t>(start / width)];
      if (piece.is_constant()) piece = add_piece(step, start, width);
      lowered_.operands[i].view = piece;
    }
  }

  View add_piece(const Step& whole, std::int64_t start, std::int64_t width) {
    const Step step = lowered_.duplicate(whole);
    for (StepOperand& operand : std::span(lowered_.operands).subspan(step.first_operand)) {
      operand.view = narrow(operand.view, operand.view.shape.rank() - 1, start, width);
    }
    View& piece = lowered_.operands.back().view;
    piece.offset = 0;
    piece.strides = dense_strides(piece.shape);
    lowered_.buffers[piece.buffer].bytes = Type{piece.shape, piece.dtype}.bytes();
    add(step);
    return piece;
  }

  LoweredGraph& lowered_;
  List<Readers> readers_;     ///< by buffer; the pieces have none
  List<std::uint32_t> next_;  ///< by operand
  List<Step> steps_;          ///< last first
};

}  // namespace

void split_programs(LoweredGraph& lowered) { Splitter(lowered).run(); }

}  // namespace ebb::detail
