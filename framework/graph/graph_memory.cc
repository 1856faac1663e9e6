// A graph's share of one device's pools.
#include "framework/graph/graph_memory.h"

#include "framework/model/tensor_state.h"

namespace ebb::detail {
namespace {

constexpr std::size_t input_alignment = 16;
constexpr std::size_t large_input = 1 << 15;

std::size_t padded(std::size_t bytes) { return round_up(bytes, input_alignment); }

}  // namespace

GraphMemory::GraphMemory(const Device& device)
    : device_(device),
      is_host_(state_of(device).backend().is_host()),
      values(state_of(device).pool(Pool::values)),
      gradients(state_of(device).pool(Pool::gradients)),
      scratch(state_of(device).pool(Pool::scratch)) {}

void* GraphMemory::allocate_input(std::size_t bytes) {
  return values.allocate(padded(bytes), bytes < large_input ? input_alignment : 256);
}

void* GraphMemory::store(const Values& elements, DType dtype) {
  const std::size_t bytes = elements.size() * size_of(dtype);
  auto* to = static_cast<std::byte*>(allocate_input(bytes));
  if (bytes == 0) return to;
  if (is_host_ || (bytes >= large_input && dtype == elements.dtype())) {
    write_elements(device_, to, dtype, elements);
    return to;
  }
  convert_given(elements, stage(to, bytes), dtype);
  return to;
}

void* GraphMemory::store_index(std::int64_t value) {
  auto* to = static_cast<std::byte*>(allocate_input(sizeof value));
  std::memcpy(is_host_ ? to : stage(to, sizeof value), &value, sizeof value);
  return to;
}

std::byte* GraphMemory::stage(std::byte* to, std::size_t bytes) {
  staged_.reserve(staged_bytes_ + padded(bytes), staged_bytes_);
  if (uploads_.empty() || uploads_.back().to + uploads_.back().bytes != to) {
    uploads_.push_back({to, 0});
  }
  uploads_.back().bytes += padded(bytes);
  staged_bytes_ += padded(bytes);
  return &staged_[staged_bytes_ - padded(bytes)];
}

void GraphMemory::flush() {
  const std::byte* from = staged_.data();
  for (const Upload& upload : uploads_) {
    state_of(device_).backend().upload(upload.to, from, upload.bytes);
    from += upload.bytes;
  }
  uploads_.clear();
  staged_bytes_ = 0;
}

void GraphMemory::rewind(std::size_t position) noexcept {
  uploads_.clear();
  staged_bytes_ = 0;
  values.rewind(position);
}

}  // namespace ebb::detail
