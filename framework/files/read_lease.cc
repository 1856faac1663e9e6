// Taking a read lease without the signal that comes with one.
#include "framework/files/read_lease.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <csignal>

namespace ebb::detail {
namespace {

/// Some network file systems grant a lease that binds only this machine's writers.
bool is_on_local_disk(int file) {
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

}  // namespace

ReadLease::ReadLease(const Descriptor& file) : file_(file.get()) {
  // A writer's arrival would send SIGIO, which ends the process. SIGURG is ignored by default, and
  // stands in for it during the moment before the lease has no owner to signal.
  if (!is_on_local_disk(file_) || ::fcntl(file_, F_SETSIG, SIGURG) != 0) return;
  if (::fcntl(file_, F_SETLEASE, F_RDLCK) == 0) {
    answer_ = Answer::granted;
    ::fcntl(file_, F_SETOWN, 0);
  } else if (errno == EAGAIN) {
    answer_ = Answer::has_writer;
  }
}

bool ReadLease::is_contested() const { return ::fcntl(file_, F_GETLEASE) != F_RDLCK; }

bool ReadLease::release() {
  return std::exchange(answer_, Answer::unavailable) == Answer::granted &&
         ::fcntl(file_, F_SETLEASE, F_UNLCK) == 0;
}

}  // namespace ebb::detail
