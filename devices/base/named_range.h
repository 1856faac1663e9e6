// A stretch of a thread's time, named for an outside profiler such as Nsight Systems.
#pragma once

#include <string>

namespace ebb::detail {

class NamedRange {
 public:
  explicit NamedRange(const std::string& name) { open(name.c_str()); }
  ~NamedRange() { close(); }
  NamedRange(const NamedRange&) = delete;
  NamedRange& operator=(const NamedRange&) = delete;

 private:
  static void open(const char* name);
  static void close();
};

}  // namespace ebb::detail
