// Linux's read lease: while it is held, whoever opens the file to write, or truncates it, waits.
#pragma once

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <csignal>
#include <cstdint>

#include "framework/files/descriptor.h"

namespace ebb::detail {

class ReadLease {
 public:
  enum class Answer : std::uint8_t {
    granted,
    has_writer,   ///< some process has the file open for writing
    unavailable,  ///< the file is another user's, or other machines may write to it
  };

  /// The file must outlive this.
  explicit ReadLease(const Descriptor& file) : file_(file.get()) {
    // A writer's arrival would send SIGIO, which ends the process. SIGURG is ignored by default,
    // and stands in for it during the moment before the lease has no owner to signal.
    if (!is_on_local_disk(file_) || ::fcntl(file_, F_SETSIG, SIGURG) != 0) return;
    if (::fcntl(file_, F_SETLEASE, F_RDLCK) == 0) {
      answer_ = Answer::granted;
      ::fcntl(file_, F_SETOWN, 0);
    } else if (errno == EAGAIN) {
      answer_ = Answer::has_writer;
    }
  }

  ReadLease(const ReadLease&) = delete;
  ReadLease& operator=(const ReadLease&) = delete;
  ~ReadLease() { release(); }

  Answer answer() const { return answer_; }
  /// Whether a writer has come. It waits for at most the system's lease-break-time, usually 45 s.
  bool is_contested() const { return ::fcntl(file_, F_GETLEASE) != F_RDLCK; }
  /// False if the lease had been lost, or was never granted.
  bool release() {
    return std::exchange(answer_, Answer::unavailable) == Answer::granted &&
           ::fcntl(file_, F_SETLEASE, F_UNLCK) == 0;
  }

 private:
  /// Some network file systems grant a lease that binds only this machine's writers.
  static bool is_on_local_disk(int file) {
    constexpr std::uint32_t zfs_magic = 0x2fc12fc1;
    struct statfs system {};
    if (::fstatfs(file, &system) != 0) return false;
    switch (static_cast<std::uint32_t>(system.f_type)) {
      case EXT4_SUPER_MAGIC:
      case XFS_SUPER_MAGIC:
      case BTRFS_SUPER_MAGIC:
      case F2FS_SUPER_MAGIC:
      case TMPFS_MAGIC:
      case OVERLAYFS_SUPER_MAGIC:
      case zfs_magic: return true;
      default: return false;
    }
  }

  int file_;
  Answer answer_ = Answer::unavailable;
};

}  // namespace ebb::detail
