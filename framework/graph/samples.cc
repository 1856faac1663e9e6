// Taking turns among samples, and reading for all of them at once.
#include "framework/graph/samples.h"

#include <algorithm>
#include <utility>

#include "framework/graph/graph_state.h"

namespace ebb::detail {
namespace {

/// So many samples are under way at most. One that has samples of its own always gets one more.
constexpr std::size_t most_tasks = 1024;

/// Unwinds a sample once another has thrown. It is no std::exception, so that few handlers stop it.
struct Cancelled {};

/// Those whose sample this thread is in. It may be within a sample of another graph, which cannot
/// give up its turn from there.
thread_local const Samples* innermost = nullptr;

}  // namespace

void Samples::run_task(void* task) {
  Task& own = *static_cast<Task*>(task);
  Family& family = *own.family;
  try {
    family.call(family.work, own.sample);
  } catch (...) {
    if (!family.error) family.error = std::current_exception();
  }
  --family.live;
  own.family = nullptr;
}

void Samples::run(std::int64_t count, Call call, void* work) {
  if (running_ && innermost != this) {
    for (std::int64_t sample = 0; sample < count; ++sample) call(work, sample);
    return;
  }
  Family family{call, work, count, graph_.recorder.training};
  if (Task* const parent = running_) {
    family.outer = parent->family;
    parent->children = &family;
    parent->fiber.yield();
    if (!family.error && family.is_cancelled()) throw Cancelled{};
  } else {
    for (start_more(family); !family.is_done(); start_more(family)) serve();
  }
  if (family.error) std::rethrow_exception(family.error);
}

void Samples::start_more(Family& family) {
  while (family.has_more() && (family.live == 0 || tasks_.size() - idle_.size() < most_tasks)) {
    try {
      if (idle_.empty()) add_task();
    } catch (...) {
      // With too little memory for more, fewer take turns.
      if (family.live == 0) family.error = std::current_exception();
      return;
    }
    Task& task = *idle_.back();
    idle_.pop_back();
    task.family = &family;
    task.sample = family.next++;
    task.training = family.training;
    task.credit = {};
    task.on_host = 0;
    ++family.live;
    resume(task);
  }
}

/// The lists get their room now, so that taking turns cannot fail.
void Samples::add_task() {
  const std::size_t room = std::bit_ceil(tasks_.size() + 1);
  for (std::vector<Task*>* list : {&idle_, &waiting_, &served_, &readers_}) list->reserve(room);
  targets_.reserve(room);
  idle_.push_back(&tasks_.emplace_back());
}

void Samples::resume(Task& task) {
  const auto exchange_state = [&] {
    std::swap(task.training, graph_.recorder.training);
    graph_.tape->exchange(task.credit);
  };
  while (true) {
    if (task.children) start_more(*task.children);
    if (task.children && !task.children->is_done()) break;
    task.children = nullptr;
    running_ = &task;
    exchange_state();
    const Samples* const outer = std::exchange(innermost, this);
    task.fiber.resume();
    innermost = outer;
    exchange_state();
    running_ = nullptr;
    if (!task.children) break;
  }
  (task.family ? waiting_ : idle_).push_back(&task);
}

void Samples::wait_for(NodeId id) {
  // A destructor's read during unwinding cannot be cancelled.
  if (!awaits_result((*graph_.tape)[id]) || std::uncaught_exceptions() > 0 || innermost != this)
    return;
  Task& task = *running_;
  if (!task.family->is_cancelled()) {
    task.awaited = id;
    task.fiber.yield();
  }
  if (task.family->is_cancelled()) throw Cancelled{};
}

void Samples::serve() {
  readers_.clear();
  targets_.clear();
  for (Task* task : waiting_) {
    task->on_host = 0;
    if (task->children || task->family->is_cancelled()) continue;
    readers_.push_back(task);
    targets_.push_back(task->awaited);
  }
  try {
    for (const NodeId id : targets_) graph_.check_readable(id, "read", {});
    graph_.runner.compute(targets_);
    fetch();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): each then reads for itself.
  }
  served_.swap(waiting_);
  waiting_.clear();
  // A sample comes after its own samples. A new task may move the list.
  for (std::size_t i = 0; i < served_.size(); ++i) resume(*served_[i]);  // NOLINT(*-loop-convert)
}

/// A copy from a GPU takes as long for some KB as for one number, so neighbours come as one.
void Samples::fetch() {
  constexpr std::size_t most_bytes = 1 << 16, widest_gap = 1 << 12;
  const Tape& tape = *graph_.tape;
  const auto start_of = [&](const Task* task) {
    return static_cast<const std::byte*>(tape[task->awaited].value);
  };
  std::erase_if(readers_, [&](const Task* task) {
    const Type& type = tape.type(task->awaited);
    return type.device != 0 || !graph_.catalog.devices()[0].is_gpu() ||
           type.bytes() - 1 >= most_bytes;
  });
  std::ranges::sort(readers_, std::less(), start_of);
  fetched_.clear();
  for (auto first = readers_.begin(), last = first; first != readers_.end(); first = last) {
    const std::byte *start = start_of(*first), *end = start;
    for (; last != readers_.end() && start_of(*last) - end <= std::ptrdiff_t{widest_gap}; ++last)
      end = std::max(end, start_of(*last) + tape.type((*last)->awaited).bytes());
    const std::size_t offset = round_up(fetched_.size(), 16);
    fetched_.resize(offset + (end - start));
    state_of(graph_.catalog.devices()[0]).backend().download(&fetched_[offset], start, end - start);
    for (Task* task : std::span(first, last)) task->on_host = 1 + offset + (start_of(task) - start);
  }
}

const void* Samples::on_host(NodeId id) const {
  return running_ && running_->awaited == id && running_->on_host > 0
             ? &fetched_[running_->on_host - 1]
             : nullptr;
}

void Samples::require_outside(const char* action, Location where) const {
  if (running_ && !is_paused)
    fail_at(where,
            "{}: not possible inside for_each_sample, whose samples share the graph; do it before "
            "or after",
            action);
}

}  // namespace ebb::detail
