// Linux's read lease: while it is held, whoever opens the file to write, or truncates it, waits.
#pragma once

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
  explicit ReadLease(const Descriptor& file);
  ReadLease(const ReadLease&) = delete;
  ReadLease& operator=(const ReadLease&) = delete;
  ~ReadLease() { release(); }

  Answer answer() const { return answer_; }
  /// Whether a writer has come. It waits for at most the system's lease-break-time, usually 45 s.
  bool is_contested() const;
  /// False if it was not held up to this moment.
  bool release();

 private:
  int file_;
  Answer answer_ = Answer::unavailable;
};

}  // namespace ebb::detail
