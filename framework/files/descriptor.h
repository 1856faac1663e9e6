// The owner of a POSIX file descriptor.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

namespace ebb::detail {

class Descriptor {
 public:
  /// A negative number, as a failed `open` returns, owns nothing.
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int get() const { return number_; }
  /// Not open if that fails.
  Descriptor duplicate() const { return Descriptor(::fcntl(number_, F_DUPFD_CLOEXEC, 0)); }
  /// For a caller that closes it, or has a library do so.
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

/// The text for errno. Unlike strerror, it is safe on any thread.
inline std::string last_system_error() { return std::generic_category().message(errno); }

}  // namespace ebb::detail
