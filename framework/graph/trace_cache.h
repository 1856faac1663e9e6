// The traces of a graph's cells, found by what they were traced for.
#pragma once

#include <algorithm>

#include "framework/ir/trace.h"

namespace ebb::detail {

class TraceCache {
 public:
  std::size_t size() const { return traces_.size(); }

  /// Null if there is none. `type_of` gives the TypeId of an argument.
  Trace* find(const void* function, bool training, std::span<const NodeId> arguments,
              const auto& type_of, std::span<const std::int64_t> settings) const {
    const std::uint32_t found =
        index_.find(hash_of(function, arguments, type_of, settings), [&](std::uint32_t number) {
          const Trace& known = *traces_[number];
          return known.address == function && known.training == training &&
                 std::ranges::equal(known.argument_types, arguments, {}, {}, type_of) &&
                 std::ranges::equal(known.settings, settings) && !known.function.expired();
        });
    return found == HashIndex::absent ? nullptr : traces_[found].get();
  }
  Trace& add(std::unique_ptr<Trace> trace);

  /// Keeps the first `used` traces, which nodes may refer to. Of the rest it drops those whose cell
  /// is gone, and the older half if there are many. With `drops_all`, it drops all the rest.
  void trim(std::size_t used, bool drops_all) noexcept;

 private:
  static Hash hash_of(const void* function, const auto& arguments, const auto& type_of,
                      std::span<const std::int64_t> settings) {
    Hash hash(reinterpret_cast<std::uintptr_t>(function));
    for (const auto argument : arguments) hash.add(type_of(argument));
    for (const std::int64_t setting : settings) hash.add(setting);
    return hash;
  }
  static Hash hash_of(const Trace& trace) {
    return hash_of(trace.address, trace.argument_types, std::identity(), trace.settings);
  }

  std::vector<std::unique_ptr<Trace>> traces_;
  LastingHashIndex index_;
};

}  // namespace ebb::detail
