// What a forked child needs, which has copies of all objects but only the thread that forked.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

namespace ebb::detail {

/// Tells a process from its parent with no system call: it is 1 at first, and each fork adds 1.
std::uint32_t process_generation() noexcept;

/// Remembers the process in which it was made.
class Origin {
 public:
  bool is_inherited() const noexcept { return generation_ != process_generation(); }

 private:
  std::uint32_t generation_ = process_generation();
};

/// Constructs new objects over old ones, which are not destroyed. A forked child needs this for its
/// parent's threads, and for the locks and containers that those may have been using.
template <class... Objects>
void abandon(Objects&... objects) {
  (std::construct_at(&objects), ...);
}

/// fork() waits until no thread holds one of these, so a child finds it free and its data intact.
class ForkSafeMutex {
 public:
  void lock();
  void unlock() noexcept;

 private:
  std::mutex mutex_;
};

}  // namespace ebb::detail
