// Graph::for_each_sample: runs the samples as fibers, and serves their reads together.
#pragma once

#include <deque>
#include <exception>

#include "framework/graph/fiber.h"
#include "framework/ir/tape.h"

namespace ebb::detail {

class GraphState;

class Samples {
 public:
  using Call = void (*)(void* work, std::int64_t sample);

  explicit Samples(GraphState& graph) : graph_(graph) {}

  void run(std::int64_t count, Call call, void* work);
  /// An error within a sample, for what would take nodes from under the others.
  void require_outside(const char* action, Location where) const;
  /// Within a sample, waits for the others, and has the node computed with what they read.
  void await(NodeId id) {
    if (running_ && !is_paused) [[unlikely]]
      wait_for(id);
  }
  /// While set, reads do not wait, and the caller may revert to a mark of its own.
  bool is_paused = false;
  /// The value of a GPU's node, if that has just come to the host with the others.
  const void* on_host(NodeId id) const;

 private:
  /// One call of run().
  struct Family {
    Call call;
    void* work;
    std::int64_t count;
    bool training;
    std::int64_t next = 0, live = 0;
    std::exception_ptr error = {};
    Family* outer = nullptr;

    bool is_cancelled() const { return error || (outer && outer->is_cancelled()); }
    bool has_more() const { return next < count && !is_cancelled(); }
    bool is_done() const { return live == 0 && !has_more(); }
  };
  struct Task {
    Fiber fiber{run_task, this};
    Family* family = nullptr;  ///< null while it has no sample
    std::int64_t sample = 0;
    NodeId awaited = no_node;
    Family* children = nullptr;  ///< that it waits for
    std::size_t on_host = 0;     ///< where its value lies in `fetched_`, counting from 1
    // The graph's, while it waits.
    bool training = true;
    Tape::Credit credit;
  };

  static void run_task(void* task);
  void wait_for(NodeId id);
  void start_more(Family& family);
  void add_task();
  /// Runs the task, and any samples of its own, until all of that has ended or waits for a read.
  void resume(Task& task);
  void serve();
  void fetch();

  GraphState& graph_;
  std::deque<Task> tasks_;
  std::vector<Task*> idle_, waiting_, served_, readers_;
  std::vector<NodeId> targets_;
  std::vector<std::byte> fetched_;
  Task* running_ = nullptr;
};

}  // namespace ebb::detail
