// A typed array that owns its memory on a device.
#pragma once

#include <ebb/device.h>

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <iosfwd>
#include <type_traits>
#include <utility>
#include <vector>

namespace ebb {

// clang-format off
/// A source of memory on one device. `allocate` gives bytes that are aligned for the elements, or
/// throws; it is never asked for none. `deallocate` gets the same size back. Copies free each
/// other's memory, and copying does not throw.
template <class A>
concept DeviceAllocator = std::copyable<A> && requires(A allocator, void* data, std::size_t bytes) {
  { std::as_const(allocator).device() } -> std::convertible_to<Device>;
  { allocator.allocate(bytes) } -> std::same_as<void*>;
  { allocator.deallocate(data, bytes) } noexcept;
};
// clang-format on

/// Takes memory from one of a device's pools, at multiples of 256 bytes.
class PoolAllocator {
 public:
  PoolAllocator(const Device& device, Pool pool = Pool::parameters)
      : device_(device), pool_(pool) {}

  const Device& device() const { return device_; }
  void* allocate(std::size_t bytes) const;
  void deallocate(void* data, std::size_t bytes) const noexcept;

 private:
  Device device_;
  Pool pool_;
};

namespace detail {

/// count * element_bytes, or an error if that overflows.
std::size_t array_bytes(std::size_t count, std::size_t element_bytes);
/// `data`, or an error if it is null.
void* check_allocation(const Device& device, void* data, std::size_t bytes);
void upload_bytes(const Device& device, void* to, const void* from, std::size_t bytes);
void download_bytes(const Device& device, void* to, const void* from, std::size_t bytes);
void copy_bytes(const Device& target, void* to, const Device& source, const void* from,
                std::size_t bytes);
void zero_bytes(const Device& device, void* to, std::size_t bytes);

}  // namespace detail

/// A call that throws leaves the buffer as it was. A Device serves as the default allocator:
/// `Buffer<float> ones(context.device(), {1, 1, 1})`.
template <class T, DeviceAllocator Allocator = PoolAllocator>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>, "a device copies elements as bytes");
  static_assert(!std::is_same_v<T, bool>, "std::vector<bool> is not an array; use std::uint8_t");

 public:
  /// `size` elements whose bytes are zero.
  explicit Buffer(const Allocator& allocator, std::size_t size = 0)
      : Buffer(Blank{}, allocator, size) {
    detail::zero_bytes(device(), data_, bytes());
  }
  Buffer(const Allocator& allocator, const std::vector<T>& values)
      : Buffer(Blank{}, allocator, values.size()) {
    detail::upload_bytes(device(), data_, values.data(), bytes());
  }
  Buffer(const Allocator& allocator, std::initializer_list<T> values)
      : Buffer(allocator, std::vector<T>(values)) {}
  /// A copy of a buffer on any device.
  template <class Other>
  Buffer(const Allocator& allocator, const Buffer<T, Other>& other)
      : Buffer(Blank{}, allocator, other.size()) {
    detail::copy_bytes(device(), data_, other.device(), other.data(), bytes());
  }
  Buffer(const Buffer& other) : Buffer(other.allocator_, other) {}
  /// Leaves `other` empty, on its device.
  Buffer(Buffer&& other) noexcept : Buffer(Blank{}, other.allocator_, 0) { swap(other); }
  ~Buffer() {
    if (data_ != nullptr) allocator_.deallocate(data_, bytes());
  }

  /// Copying keeps this buffer's device and allocator, and gives it new memory.
  Buffer& operator=(const Buffer& other) {
    if (this != &other) *this = Buffer(allocator_, other);
    return *this;
  }
  template <class Other>
  Buffer& operator=(const Buffer<T, Other>& other) {
    return *this = Buffer(allocator_, other);
  }
  Buffer& operator=(const std::vector<T>& values) { return *this = Buffer(allocator_, values); }
  Buffer& operator=(std::initializer_list<T> values) { return *this = Buffer(allocator_, values); }
  /// Moving takes over the memory of `other`, and with it the device and allocator.
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer(std::move(other)).swap(*this);
    return *this;
  }

  void swap(Buffer& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  Device device() const { return allocator_.device(); }
  const Allocator& allocator() const { return allocator_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  /// An address on the device; null when empty.
  T* data() { return data_; }
  const T* data() const { return data_; }

  /// Keeps the elements that still fit and zeroes the new ones. A change of size moves the data.
  void resize(std::size_t size) {
    if (size == size_) return;
    Buffer resized(Blank{}, allocator_, size);
    const std::size_t kept = size < size_ ? size : size_;
    detail::copy_bytes(device(), resized.data_, device(), data_, kept * sizeof(T));
    detail::zero_bytes(device(), resized.data_ + kept, (size - kept) * sizeof(T));
    swap(resized);
  }

  /// Waits for the device.
  std::vector<T> to_vector() const {
    std::vector<T> values(size_);
    detail::download_bytes(device(), values.data(), data_, bytes());
    return values;
  }
  explicit operator std::vector<T>() const { return to_vector(); }

 private:
  struct Blank {};

  Buffer(Blank /*tag*/, const Allocator& allocator, std::size_t size)
      : allocator_(allocator), size_(size) {
    if (size == 0) return;
    void* memory = allocator_.allocate(detail::array_bytes(size, sizeof(T)));
    data_ = static_cast<T*>(detail::check_allocation(device(), memory, bytes()));
  }
  std::size_t bytes() const { return size_ * sizeof(T); }

  Allocator allocator_;
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

/// "[1, 2.5, 3]". Bytes print as numbers.
template <class Traits, class T, class Allocator>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const Buffer<T, Allocator>& buffer) {
  using Shown = std::conditional_t<std::is_integral_v<T> && sizeof(T) == 1, int, T>;
  const std::vector<T> values = buffer.to_vector();
  out << '[';
  for (std::size_t i = 0; i < values.size(); ++i) {
    out << (i > 0 ? ", " : "") << static_cast<Shown>(values[i]);
  }
  return out << ']';
}

}  // namespace ebb
