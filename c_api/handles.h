// The process's table of handles, which tells null, stale and mistaken ones from those in use.
#pragma once

#include <ebb/ebb_c.h>
#include <ebb/expr.h>

#include <memory>

namespace ebb::c_api {

class Recording;

/// What a handle stands for: an object, or an expression of a graph.
struct Entry {
  const char* kind = nullptr;  ///< its type in C
  std::shared_ptr<void> object = {};
  Expr expr = {};  ///< not behind `object`, so that recording an op allocates nothing
  Recording* graph = nullptr;
};

ebb_handle add_entry(Entry entry);
/// `name` is the argument's, for the error.
Entry find_entry(ebb_handle handle, const char* kind, const char* name);
void release(ebb_handle handle);
void release_if_live(ebb_handle handle) noexcept;

/// `kind` and T go together, as in generate.py.
template <class T>
ebb_handle add_object(const char* kind, std::shared_ptr<T> object) {
  return add_entry({kind, std::move(object)});
}

template <class T>
ebb_handle add_object(const char* kind, T object) {
  return add_object(kind, std::make_shared<T>(std::move(object)));
}

}  // namespace ebb::c_api
