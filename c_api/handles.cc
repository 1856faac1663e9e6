// A handle is the number of a slot, below that slot's generation, which each release advances.
#include "c_api/handles.h"

#include <pthread.h>

#include <cstring>
#include <mutex>
#include <vector>

#include "c_api/status.h"

namespace ebb::c_api {
namespace {

constexpr std::uint32_t no_slot = UINT32_MAX;

struct Slot {
  Entry entry;
  std::uint32_t generation = 1;  ///< never 0, so that no small number is a handle
  std::uint32_t next_free = no_slot;
};

struct Table {
  std::mutex mutex;
  std::vector<Slot> slots;
  std::uint32_t first_free = no_slot;

  Slot* live_slot(ebb_handle handle) {
    const auto index = static_cast<std::uint32_t>(handle);
    if (index >= slots.size()) return nullptr;
    Slot& slot = slots[index];
    return slot.entry.kind && slot.generation == handle >> 32 ? &slot : nullptr;
  }
};

/// It is never destroyed: a host's finalizers may release handles while the process exits, and by
/// then a DLPack deleter may belong to an interpreter that is gone.
Table& table() {
  static Table& one = []() -> Table& {
    const auto unlock = [] { table().mutex.unlock(); };
    Table& made = *new Table;
    pthread_atfork([] { table().mutex.lock(); }, unlock, unlock);
    return made;
  }();
  return one;
}

[[noreturn]] void refuse_handle(ebb_handle handle, const char* name) {
  if (handle == 0) refuse(EBB_INVALID_HANDLE, "`{}` is a null handle", name);
  refuse(EBB_INVALID_HANDLE,
         "`{}` is stale: it has been released, its graph has been cleared, or it was no handle",
         name);
}

/// The caller destroys the entry outside the lock, since that may run a deleter of the host's.
Entry remove_entry(ebb_handle handle) noexcept {
  Table& all = table();
  const std::lock_guard lock(all.mutex);
  Slot* const slot = all.live_slot(handle);
  if (!slot) return {};
  // A slot that has used up its generations is not used again.
  if (++slot->generation != 0) {
    slot->next_free = std::exchange(all.first_free, static_cast<std::uint32_t>(handle));
  }
  return std::exchange(slot->entry, {});
}

}  // namespace

ebb_handle add_entry(Entry entry) {
  Table& all = table();
  const std::lock_guard lock(all.mutex);
  if (all.first_free == no_slot) {
    if (all.slots.size() == no_slot) throw std::bad_alloc();
    all.slots.emplace_back();
    all.first_free = static_cast<std::uint32_t>(all.slots.size() - 1);
  }
  Slot& slot = all.slots[all.first_free];
  slot.entry = std::move(entry);
  return ebb_handle{slot.generation} << 32 | std::exchange(all.first_free, slot.next_free);
}

Entry find_entry(ebb_handle handle, const char* kind, const char* name) {
  Table& all = table();
  const std::lock_guard lock(all.mutex);
  const Slot* const slot = all.live_slot(handle);
  if (!slot) refuse_handle(handle, name);
  if (std::strcmp(slot->entry.kind, kind) != 0) {
    refuse(EBB_INVALID_HANDLE, "`{}` is an {}, not an {}", name, slot->entry.kind, kind);
  }
  return slot->entry;
}

void release(ebb_handle handle) {
  if (!remove_entry(handle).kind) refuse_handle(handle, "handle");
}

void release_if_live(ebb_handle handle) noexcept { remove_entry(handle); }

}  // namespace ebb::c_api
