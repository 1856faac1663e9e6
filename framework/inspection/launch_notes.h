// What each launch of a plan does and costs, for the profiler and for drawings.
#pragma once

#include "devices/timeline.h"

namespace ebb::detail {

class Tape;
struct Program;
struct Request;
struct Schedule;

struct LaunchNote {
  Work work;
  std::vector<std::size_t> after;  ///< the earlier launches whose results it reads
};

std::vector<LaunchNote> note_launches(const Tape& graph, const Request& request,
                                      const Program& program, const Schedule& schedule);

}  // namespace ebb::detail
