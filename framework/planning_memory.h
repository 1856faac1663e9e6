// Memory for the planner's own lists, kept from one plan to the next.
#pragma once

#include <cstddef>
#include <memory>
#include <memory_resource>
#include <new>
#include <optional>

namespace ebb::detail {

/// A graph whose shapes change plans at every step. If its megabytes of lists went back to malloc,
/// that would return them to the system, and the next step would pay a fault for each page.
class PlanningMemory final : public std::pmr::memory_resource {
 public:
  PlanningMemory() { arena_.emplace(); }

  /// Frees all at once, and makes room for as much as was used, up to a limit.
  void reset() noexcept {
    constexpr std::size_t limit = 64 << 20;
    arena_.emplace();
    if (used_ > size_ && size_ < limit) {
      const std::size_t size = 2 * used_ < limit ? 2 * used_ : limit;
      block_.reset(new (std::nothrow) std::byte[size]);
      size_ = block_ ? size : 0;
    }
    if (size_ > 0) arena_.emplace(block_.get(), size_);
    used_ = 0;
  }

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    used_ += bytes + alignment;
    return arena_->allocate(bytes, alignment);
  }
  void do_deallocate(void* /*memory*/, std::size_t /*bytes*/, std::size_t /*alignment*/) override {}
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::unique_ptr<std::byte[]> block_;
  std::size_t size_ = 0, used_ = 0;
  std::optional<std::pmr::monotonic_buffer_resource> arena_;
};

}  // namespace ebb::detail
