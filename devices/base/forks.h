// What a forked child needs, which has copies of all objects but only the thread that forked.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

namespace ebb::detail {

/// Never 0, and higher in a child than in its parent. It makes no system call.
std::uint32_t process_generation() noexcept;

/// Remembers the process in which it was made.
class Origin {
 public:
  bool is_inherited() const noexcept { return generation_ != process_generation(); }

 private:
  std::uint32_t generation_ = process_generation();
};

/// Makes objects anew without destroying them. A child can neither use nor destroy its parent's
/// threads, nor what those may have held, waited for or been changing.
template <class... Objects>
void abandon(Objects&... objects) {
  (std::construct_at(&objects), ...);
}

/// fork() waits until no thread holds one, so a child finds it free and what it guards whole.
class ForkSafeMutex {
 public:
  void lock();
  void unlock() noexcept;

 private:
  std::mutex mutex_;
};

}  // namespace ebb::detail
