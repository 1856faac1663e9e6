// Replacing a file by writing, syncing and renaming a temporary one.
#include "framework/files/atomic_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cstdio>

#include "devices/base/fail.h"

namespace ebb::detail {
namespace {

/// Whether `path` still leads to the open file.
bool is_named(const Descriptor& file, const std::string& path) {
  struct stat opened {};
  struct stat named {};
  return ::fstat(file.get(), &opened) == 0 && ::lstat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

/// A writer locks its temporary file, so one that can be locked has lost its writer.
void remove_if_abandoned(const std::string& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (file.is_open() && ::flock(file.get(), LOCK_EX | LOCK_NB) == 0 && is_named(file, path))
    ::unlink(path.c_str());
}

}  // namespace

AtomicFile::Temporary::~Temporary() {
  if (!path.empty() && is_named(lock, path)) ::unlink(path.c_str());
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  if (path_.empty()) reject("the path is empty");
  if (path_.find('\0') != std::string::npos) fail("cannot write a path with a null character");
  struct stat old {};
  const bool exists = ::stat(path_.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) reject(last_system_error());
  target_ = follow_links();
  if (!exists) {
    create_temporary(0666);
    return;
  }
  if (S_ISDIR(old.st_mode)) reject("it is a folder; name a file in it");
  if (!S_ISREG(old.st_mode)) reject("it is a device, pipe or socket; name a regular file");
  // Renaming asks only for the folder's permission, so it would replace a read-only file.
  if (::faccessat(AT_FDCWD, target_.c_str(), W_OK, AT_EACCESS) != 0) reject(last_system_error());
  create_temporary(0600);
  // Only root may give a file away, and only a member may choose the group. Others own the new one.
  [[maybe_unused]] const bool kept_group =
      ::fchown(descriptor_.get(), old.st_uid, old.st_gid) == 0 ||
      ::fchown(descriptor_.get(), static_cast<uid_t>(-1), old.st_gid) == 0;
  // File systems that have no permissions refuse this.
  if (::fchmod(descriptor_.get(), old.st_mode & 0777) != 0 && errno != EPERM && errno != ENOTSUP) {
    check("fchmod", -1);
  }
}

/// Link by link, because the last one may point to a file that does not exist yet.
std::filesystem::path AtomicFile::follow_links() const {
  constexpr int most_links = 40;
  std::error_code error;
  std::filesystem::path target = std::filesystem::absolute(path_, error);
  for (int links = 0; !error && links <= most_links; ++links) {
    if (!std::filesystem::is_symlink(target, error)) return target;
    target = target.parent_path() / std::filesystem::read_symlink(target, error);
  }
  reject(error ? error.message() : "it leads through too many symbolic links");
}

void AtomicFile::create_temporary(mode_t mode) {
  // Not mkstemp, whose files ignore the umask.
  const std::string folder = target_.parent_path();
  for (int attempt = 0, lost = 0;; ++attempt) {
    std::string path = fmt::format("{}/.ebb-{}.tmp", folder, attempt);
    remove_if_abandoned(path);
    Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (file.is_open()) {
      // Before it is locked, another writer may take it for abandoned. Where there are no locks,
      // none ever does.
      const bool taken = ::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
      if (taken || !is_named(file, path)) {
        if (++lost < 16) continue;
        reject(fmt::format("temporary files in '{}' keep disappearing", folder));
      }
      temporary_.path = std::move(path);
      temporary_.lock = std::move(file);
      descriptor_ = temporary_.lock.duplicate();
      return check("fcntl", descriptor_.is_open() ? 0 : -1);
    }
    if (errno == ENOENT) reject(fmt::format("the folder '{}' does not exist", folder));
    if (errno != EEXIST) {
      reject(fmt::format("no file can be created in '{}': {}", folder, last_system_error()));
    }
  }
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  overwrite(size_, bytes);
  size_ += bytes.size();
  // The disk starts on what there is, instead of idling until the commit, which reports failures.
  constexpr std::uint64_t flush_bytes = 8 << 20;
  if (size_ - flushed_ < flush_bytes) return;
  const std::uint64_t end = size_ / flush_bytes * flush_bytes;
  ::sync_file_range(descriptor_.get(), static_cast<off_t>(flushed_),
                    static_cast<off_t>(end - flushed_), SYNC_FILE_RANGE_WRITE);
  flushed_ = end;
}

void AtomicFile::overwrite(std::uint64_t offset, std::span<const std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = ::pwrite(descriptor_.get(), bytes.data() + done, bytes.size() - done,
                                   static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) check("write", -1);
    if (count > 0) done += count;
  }
}

void AtomicFile::commit() {
  const std::string parent = target_.parent_path();  // now, since allocating may fail
  // Some file systems report a full disk no sooner than these two calls.
  check("fsync", ::fsync(descriptor_.get()));
  check("close", ::close(descriptor_.release()));
  // Hosts that share a folder may not see each other's locks.
  if (!is_named(temporary_.lock, temporary_.path))
    reject("its temporary file has been removed; any earlier file is unchanged");
  check("rename", std::rename(temporary_.path.c_str(), target_.c_str()));
  temporary_.path.clear();
  // A folder that cannot be listed cannot be synced, and some file systems sync none (EINVAL).
  const Descriptor folder(::open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.is_open() && ::fsync(folder.get()) != 0 && errno != EINVAL) {
    fail("'{}' is written, but may not survive a power cut: fsync of its folder: {}", path_,
         last_system_error());
  }
}

void AtomicFile::reject(std::string_view reason) const {
  fail("cannot write '{}': {}", path_, reason);
}

void AtomicFile::check(const char* call, int result) const {
  if (result == 0) return;
  reject(fmt::format("{}: {}; any earlier file is unchanged", call, last_system_error()));
}

}  // namespace ebb::detail
