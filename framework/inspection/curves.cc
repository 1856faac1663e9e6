// TensorBoard's event files, which are Event protocol buffers in TFRecord frames, and CSV.
#include <ebb/curves.h>
#include <fcntl.h>

#include <bit>
#include <chrono>
#include <filesystem>

#include "devices/base/fail.h"
#include "framework/files/descriptor.h"
#include "framework/files/fields.h"

namespace ebb {
namespace detail {
namespace {

/// A file that grows by whole pieces.
class GrowingFile {
 public:
  GrowingFile(std::string path, int flags)
      : path_(std::move(path)),
        descriptor_(
            ::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | flags, 0666)) {
    if (!descriptor_.is_open()) fail("cannot write '{}': {}", path_, last_system_error());
  }

  off_t size() const { return ::lseek(descriptor_.get(), 0, SEEK_END); }

  void append(std::string_view bytes) const {
    for (std::string_view rest = bytes; !rest.empty();) {
      const ssize_t count = ::write(descriptor_.get(), rest.data(), rest.size());
      if (count > 0) rest.remove_prefix(static_cast<std::size_t>(count));
      if (count >= 0 || errno == EINTR) continue;
      const std::string reason = last_system_error();
      // Half a record would hide all later ones from a reader.
      const auto written = static_cast<off_t>(bytes.size() - rest.size());
      const bool whole = written == 0 || ::ftruncate(descriptor_.get(), size() - written) == 0;
      fail("cannot write '{}': {}{}", path_, reason, whole ? "" : "; its last record is cut short");
    }
  }

 private:
  std::string path_;
  Descriptor descriptor_;
};

std::string varint(std::uint64_t value) {
  std::string text;
  for (; value >= 0x80; value >>= 7) text += static_cast<char>(value | 0x80);
  return text + static_cast<char>(value);
}

enum class Wire : std::uint8_t { varint = 0, fixed64 = 1, sized = 2, fixed32 = 5 };

std::string proto_field(unsigned number, Wire wire, std::string_view payload) {
  std::string text = varint(number << 3 | static_cast<unsigned>(wire));
  if (wire == Wire::sized) text += varint(payload.size());
  return text.append(payload);
}

/// CRC-32C, which zlib lacks, scrambled as TFRecord wants it.
std::string masked_checksum(std::string_view bytes) {
  std::uint32_t sum = ~0U;
  for (const char byte : bytes) {
    sum ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) sum = sum >> 1 ^ (sum & 1 ? 0x82f63b78 : 0);
  }
  return little_endian(std::rotr(~sum, 15) + 0xa282ead8U, 4);
}

/// An Event with its wall_time and the given other fields.
std::string event_record(double time, const std::string& fields) {
  const std::string event =
      proto_field(1, Wire::fixed64, little_endian(std::bit_cast<std::uint64_t>(time), 8)) + fields;
  const std::string length = little_endian(event.size(), 8);
  return length + masked_checksum(length) + event + masked_checksum(event);
}

/// A spreadsheet would run text that starts like a formula, but not after an apostrophe.
std::string csv_field(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, 1, '\'');
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace
}  // namespace detail

struct Curves::Files {
  detail::GrowingFile table, events;
};

Curves::Curves(const std::string& folder) {
  using namespace detail;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("cannot create the folder '{}': {}", folder, error.message());
  // TensorBoard reads a folder's files in the order of their names.
  const double time = unix_time();
  files_ = std::make_shared<Files>(
      Files{{folder + "/curves.csv", 0},
            {fmt::format("{}/events.out.tfevents.{:.6f}.{}", folder, time, ::getpid()), O_EXCL}});
  if (files_->table.size() == 0) files_->table.append("name,step,value,time\n");
  constexpr unsigned file_version = 3;
  files_->events.append(
      event_record(time, proto_field(file_version, Wire::sized, "brain.Event:2")));
}

void Curves::add(std::string_view name, std::int64_t step, double value) {
  using namespace detail;
  const Files& files = files_.of("Curves");
  if (name.empty()) fail("Curves::add: a curve needs a name");
  // The numbers of fields in Summary.Value, Summary and Event.
  constexpr unsigned tag = 1, simple_value = 2, values = 1, event_step = 2, event_summary = 5;
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  const std::string point = proto_field(tag, Wire::sized, name) +
                            proto_field(simple_value, Wire::fixed32, little_endian(bits, 4));
  const double time = unix_time();
  files.events.append(event_record(
      time, proto_field(event_step, Wire::varint, varint(static_cast<std::uint64_t>(step))) +
                proto_field(event_summary, Wire::sized, proto_field(values, Wire::sized, point))));
  files.table.append(
      fmt::format("{},{},{},{:.3f}\n", csv_field(std::string(name)), step, value, time));
}

}  // namespace ebb
