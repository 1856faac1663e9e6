// All that a training run needs in order to go on later as if it had never stopped.
#pragma once

#include <ebb/loader.h>
#include <ebb/model_file.h>
#include <ebb/optimizer.h>
#include <ebb/tensor_files.h>

#include <istream>

namespace ebb {
namespace detail {
struct CheckpointPart;

template <class T>
concept SavedNumber = Element<T> ||(std::is_unsigned_v<T> && sizeof(T) == 8);
}  // namespace detail

/// A list of the things to save and load together. It copies none of them. An optimizer, an average
/// or a loader that is gone by a save or a load is an error; all else must outlive those. Names are
/// any text without a slash, each used once.
class Checkpoint {
 public:
  /// Starts with the model's parameters, buffers and gradients and its context's random state.
  explicit Checkpoint(const Scope& model);
  Checkpoint(const Checkpoint& other);
  Checkpoint& operator=(const Checkpoint& other);
  ~Checkpoint();

  /// With its learning rate, its groups and its place in the schedule. If it is sharded, all
  /// replicas call save() and load(), and the first one writes.
  void add(const std::string& name, Optimizer& optimizer);
  void add(const std::string& name, MovingAverage& average);
  /// Its seed and its position. The data set must keep its size.
  void add(const std::string& name, Loader& loader);
  /// The parameters and buffers of another model.
  void add(const std::string& name, const Scope& model);

  /// Tensors come back with the file's shapes and types, and a map with its names. They stay on
  /// their devices; new ones go to the context's first.
  void add(const std::string& name, Tensor& tensor);
  void add(const std::string& name, TensorMap& tensors);
  void add(const std::string& name, std::string& text);
  template <detail::SavedNumber T>
  void add(const std::string& name, T& number) {
    add_number(name, stored_as<T>(), &number);
  }
  template <detail::SavedNumber T>
  requires(!std::is_same_v<T, bool>) void add(const std::string& name, std::vector<T>& numbers) {
    add_list<T>(name, numbers);
  }
  /// One of the standard library's random engines, such as std::mt19937.
  template <class Engine>
  requires requires(Engine engine) { engine.discard(1); }
  void add(const std::string& name, Engine& engine) {
    const auto read = [&engine](std::istream& text) -> Commit {
      Engine fresh;
      text >> fresh;
      return [&engine, fresh] { engine = fresh; };
    };
    add_streamed(
        name, [&engine](std::ostream& text) { text << engine; }, read);
  }
  /// Anything that adds its own members, as a LossScaler does.
  template <class Thing>
  requires requires(Thing thing, Checkpoint checkpoint) { thing.add_to(checkpoint, std::string()); }
  void add(const std::string& name, Thing& thing) { thing.add_to(*this, name); }

 private:
  friend struct detail::PrivateAccess;
  struct Contents {
    const Scope& model;
    const std::vector<detail::CheckpointPart>& parts;
  };
  Contents state() const { return {model_, parts_}; }

  /// Puts what has been read in its place, and cannot fail.
  using Commit = std::function<void()>;
  struct Destination {
    void* elements;
    Commit commit;
  };

  template <class T>
  static constexpr DType stored_as() {
    return detail::dtype_of<std::conditional_t<detail::Element<T>, T, std::int64_t>>();
  }
  template <class T, class List>
  void add_list(const std::string& name, List& list) {
    const auto allocate = [&list](std::size_t count) {
      const auto fresh = std::make_shared<List>(count, T{});
      return Destination{fresh->data(), [&list, fresh] { list.swap(*fresh); }};
    };
    add_array(
        name, stored_as<T>(), [&list] { return std::as_bytes(std::span(list)); }, allocate);
  }

  void add_part(const std::string& name, detail::CheckpointPart part);
  void add_number(const std::string& name, DType dtype, void* number);
  void add_array(const std::string& name, DType dtype,
                 const std::function<std::span<const std::byte>()>& elements,
                 const std::function<Destination(std::size_t count)>& allocate);
  void add_streamed(const std::string& name, const std::function<void(std::ostream&)>& write,
                    const std::function<Commit(std::istream&)>& read);

  Scope model_;
  std::vector<detail::CheckpointPart> parts_;
};

/// Writes one safetensors file. After any failure the old file is whole.
void save(const std::string& path, const Checkpoint& checkpoint);

/// Replaces all that the checkpoint lists. It fails as a model's load does. The options' prefix
/// applies to the first model's names alone.
LoadReport load(const std::string& path, const Checkpoint& checkpoint,
                const LoadOptions& options = {});
/// The same from the contents of such a file.
LoadReport load(std::span<const std::byte> contents, const Checkpoint& checkpoint,
                const LoadOptions& options = {});

}  // namespace ebb
