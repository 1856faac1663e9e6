// The traces of a graph's cells, found by what they were traced for.
#pragma once

#include <algorithm>

#include "framework/ir/trace.h"

namespace ebb::detail {

class TraceCache {
 public:
  std::size_t size() const { return traces_.size(); }

  /// Null if there is none. `argument_types` is a range of TypeId.
  template <class Types>
  Trace* find(const void* function, bool training, const Types& argument_types) const {
    const std::uint32_t found =
        index_.find(hash_of(function, argument_types), [&](std::uint32_t number) {
          const Trace& known = *traces_[number];
          return known.address == function && known.training == training &&
                 std::ranges::equal(known.argument_types, argument_types) &&
                 !known.function.expired();
        });
    return found == HashIndex::absent ? nullptr : traces_[found].get();
  }
  Trace& add(std::unique_ptr<Trace> trace);

  /// Keeps the first `used` traces, which nodes may refer to. Of the rest it drops those whose cell
  /// is gone, and the older half if there are many. With `drops_all`, it drops all the rest.
  void trim(std::size_t used, bool drops_all) noexcept;

 private:
  template <class Types>
  static Hash hash_of(const void* function, const Types& argument_types) {
    Hash hash(reinterpret_cast<std::uintptr_t>(function));
    for (const TypeId type : argument_types) hash.add(type);
    return hash;
  }
  static Hash hash_of(const Trace& trace) { return hash_of(trace.address, trace.argument_types); }

  std::vector<std::unique_ptr<Trace>> traces_;
  LastingHashIndex index_;
};

}  // namespace ebb::detail
