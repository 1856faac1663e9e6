// Opening and reading a file through POSIX, with every call checked.
#include "framework/files/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <thread>

#include "framework/files/read_lease.h"

namespace ebb::detail {
namespace {

/// The longest pause between two writes that is expected of a writer.
constexpr std::chrono::seconds writers_pause{2};

std::chrono::nanoseconds since_epoch(const timespec& time) {
  // A file may state any time, and the sum must not overflow.
  constexpr std::int64_t latest = std::int64_t{1} << 33;
  return std::chrono::seconds(std::clamp<std::int64_t>(time.tv_sec, 0, latest)) +
         std::chrono::nanoseconds(time.tv_nsec);
}

struct stat status_of(const InputFile& file) {
  struct stat status {};
  if (::fstat(file.descriptor().get(), &status) != 0) file.reject("fstat: {}", last_system_error());
  return status;
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  if (path_.find('\0') != std::string::npos) fail("cannot read a path with a null character");
  descriptor_ = Descriptor(::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!descriptor_.is_open()) reject("{}", last_system_error());
  const struct stat status = status_of(*this);
  if (S_ISDIR(status.st_mode)) reject("it is a folder; name a file in it");
  if (S_ISREG(status.st_mode)) size_ = status.st_size;
  modified_ = since_epoch(status.st_mtim);
}

void InputFile::check_unchanged() const {
  if (!size_ || !descriptor_.is_open()) return;
  const struct stat status = status_of(*this);
  if (std::cmp_not_equal(status.st_size, *size_) || since_epoch(status.st_mtim) != modified_)
    reject_changed();
}

void InputFile::check_unchanged_or_grown() const {
  if (size_ && std::cmp_less_equal(status_of(*this).st_size, *size_)) check_unchanged();
}

void InputFile::check_not_replaced() const {
  check_unchanged();
  const struct stat opened = status_of(*this);
  struct stat named {};
  if (::stat(path_.c_str(), &named) != 0 || named.st_ino != opened.st_ino) reject_changed();
}

bool InputFile::has_rested(std::chrono::nanoseconds rest) const {
  // This clock stamps files. Until it ticks, another write could leave the stamp as it is.
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  const std::chrono::nanoseconds age = since_epoch(now) - modified_;
  // A stamp far in the future is from another machine's clock, and tells nothing.
  return age > rest || age < -writers_pause;
}

void InputFile::pause() const {
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  check_unchanged();
}

void InputFile::await_rest() const {
  while (!has_rested(writers_pause)) pause();
}

void InputFile::await_writers() const {
  if (!size_ || !descriptor_.is_open()) return;
  for (; !has_rested(writers_pause); pause()) {
    const ReadLease::Answer answer = ReadLease(descriptor_).answer();
    if (answer == ReadLease::Answer::granted && has_rested({})) return;
    // Some file systems grant no leases, and there every new file costs this wait.
    if (answer == ReadLease::Answer::unavailable && has_rested(std::chrono::milliseconds(100)))
      return;
  }
}

std::string InputFile::start(std::uint64_t most) const {
  std::string text(std::min(size_.value_or(0), most), '\0');
  read_at(0, std::as_writable_bytes(std::span(text)));
  return text;
}

void InputFile::read_at(std::uint64_t offset, std::span<std::byte> bytes) const {
  if (!descriptor_.is_open()) {
    if (offset > contents_.size() || bytes.size() > contents_.size() - offset)
      reject("it is cut short");
    std::copy_n(contents_.data() + offset, bytes.size(), bytes.data());
    return;
  }
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = ::pread(descriptor_.get(), bytes.data() + done, bytes.size() - done,
                                  static_cast<off_t>(offset + done));
    if (count == 0) reject("it was cut short while it was being read");
    if (count < 0 && errno != EINTR) reject("pread: {}", last_system_error());
    if (count > 0) done += count;
  }
}

}  // namespace ebb::detail
