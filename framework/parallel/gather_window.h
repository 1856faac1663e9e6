// When a run holds each bucket that it gathers or fills, and where in one block of memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace ebb::detail {

/// Times are counts of launches. It keeps its lists, so that a warm run does not allocate.
class GatherWindow {
 public:
  /// A bucket's values in one type, or its gradient. It has one address throughout a run.
  struct Array {
    std::size_t bytes;
    bool is_gradient;
    std::size_t offset = 0;
    std::size_t stay = 0, seen = 0;  ///< its latest, and how many stays had begun by its last use
  };
  /// The launches from `first` up to `end` use the array. Its memory is held from `from` up to
  /// `to`, so that values can come, or a gradient can leave, while other launches run.
  struct Stay {
    std::size_t array, from, first, end, to;
  };

  /// An array much smaller than `usual_bytes` is not worth gathering twice.
  void start(std::size_t usual_bytes);
  /// Call it in the order of the launches.
  void use(std::size_t array, std::size_t launch);
  /// Sets the arrays' offsets and the stays' margins, and returns the block's size.
  std::size_t place(std::size_t launches);

  std::vector<Array> arrays;
  std::vector<Stay> stays;  ///< in the order of their first launches

 private:
  void add_margins(std::size_t launches);
  void keep_large_apart();
  void find_conflicts();

  std::size_t usual_bytes_ = 0;
  std::vector<std::size_t> order_;
  std::vector<std::pair<std::size_t, std::size_t>> conflicts_, taken_;
};

}  // namespace ebb::detail
