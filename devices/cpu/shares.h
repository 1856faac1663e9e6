// Sharing independent items among threads.
#pragma once

#include "devices/cpu/thread_pool.h"

namespace ebb::detail {

/// Calls body(item, part) for each item in [0, count). `part` is less than the pool's threads, and
/// no two calls at once have the same.
template <class Body>
void for_each_item(ThreadPool& pool, std::int64_t count, double work_of_each, const Body& body) {
  const int parts = count_parts(pool.threads(), count, static_cast<double>(count) * work_of_each);
  pool.run(parts, [&](int part) {
    for (std::int64_t item = count * part / parts; item < count * (part + 1) / parts; ++item) {
      body(item, part);
    }
  });
}

}  // namespace ebb::detail
