// Loading a model or a checkpoint from a file, wholly or not at all.
#pragma once

#include <ebb/model_file.h>

#include "framework/checkpoints/saving.h"
#include "framework/formats/weight_files.h"

namespace ebb::detail {

/// A load in two phases. Callers first claim the file's tensors and queue changes, which alters
/// nothing. finish() then makes all the changes, or throws and makes none. If the file fails while
/// it is being copied into place, the parameters are left torn, and refuse to be used.
class Loading {
 public:
  /// Checks the file's version and its checksum, and holds its contents against writers. The
  /// context's threads limit those that read.
  Loading(WeightFiles& file, FileContent wanted, const LoadOptions& options, const Context& context,
          const ReplicaState* replica);

  /// Null unless the checkpoint has a sharded optimizer.
  const ReplicaState* replica() const { return replica_; }
  bool has(const std::string& name) const { return names_.contains(name); }
  std::vector<std::string> names_under(const std::string& prefix) const;

  // Each of these claims a tensor. One that is missing or does not fit gives null or nothing, and
  // is noted for the report.
  const FileTensor* find(const std::string& name);
  /// Without a `shape`, it must have one axis, however long.
  const FileTensor* find(const std::string& name, const std::optional<Shape>& shape, DType dtype);
  template <Element T>
  std::optional<T> number(const std::string& name) {
    const FileTensor* tensor = find(name, Shape{}, dtype_of<T>());
    return tensor ? std::optional(read<T>(*tensor)[0]) : std::nullopt;
  }
  /// A whole number from 0 to 2^62.
  std::optional<std::int64_t> count(const std::string& name);

  /// Converts all of a tensor into host memory, at once.
  void read(const FileTensor& tensor, DType dtype, void* to) const;
  template <Element T>
  std::vector<T> read(const FileTensor& tensor) const {
    std::vector<T> values(tensor.shape.size());
    read(tensor, dtype_of<T>(), values.data());
    return values;
  }
  /// Makes finish() fail.
  void refuse(const std::string& name, const std::string& reason) {
    problems_ += fmt::format("\n  unusable: {} {}", name, reason);
  }

  /// Has finish() convert `count` of a tensor's elements, from `first` on, into device memory.
  void copy(const FileTensor& tensor, const Device& device, DType dtype, std::byte* to,
            std::size_t first, std::size_t count);
  /// find() and copy() for an array with the device, type and shape of `parameter`.
  bool take_like(const std::string& name, const ParameterState& parameter, const Share& to) {
    const FileTensor* tensor = find(name, parameter.shape, parameter.dtype);
    if (tensor) copy(*tensor, parameter.device(), parameter.dtype, to.data, to.first, to.count);
    return tensor != nullptr;
  }
  /// Has finish() call `change`, which must not fail, before the copies and in this order.
  void then(std::function<void()> change) { changes_.push_back(std::move(change)); }
  /// Loads the scope's parameters and buffers, each from `prefix` and its name within the scope, or
  /// as its links say.
  void take_values(const std::string& prefix, const Scope& scope,
                   std::span<const TensorLink> links = {});

  /// Ignores what the file has under `prefix`, such as gradients or moments, for the imported
  /// tensors that this model does not train. The run that saved it may have trained them.
  void pass_over_untrained(const std::string& prefix, const Scope& scope);
  /// An importer ties equal weights together. If the file fits but has different values for such
  /// weights, this separates them and returns true. The caller must then claim everything again.
  bool untie();

  /// The error lists all that does not fit.
  LoadReport finish();

 private:
  struct Piece {
    const FileTensor* tensor;
    Device device;
    DType dtype;
    std::byte* to;
    std::size_t first, count;
    std::optional<CodedRow> coded = {};  ///< how its rows are stored, if not as they are
    bool is_table = false;
  };

  /// As take_like(), for some rows. Floating ones are coded for a quantized parameter.
  bool take_rows(const std::string& name, const LinkedRows& part);

  /// Finds the tied weights that untie() must separate, and the file's names for untied ones.
  void match_imported(const std::string& prefix, const Scope& scope);
  void list_names(FileContent wanted, bool is_checkpoint);
  /// To tell whether the replicas load the same.
  std::uint64_t digest() const;
  void apply() const;

  WeightFiles& file_;
  const LoadOptions& options_;
  const ReplicaState* replica_;
  int threads_;
  TornBy extent_;
  const char* target_;                              ///< for errors
  std::map<std::string, const FileTensor*> names_;  ///< after the options' prefix and renaming
  std::set<const FileTensor*> claimed_;
  LoadReport report_;
  std::string problems_;
  std::vector<ParameterState*> replaced_;
  std::vector<std::function<void()>> changes_;
  std::vector<Piece> pieces_;
  std::deque<FileTensor> transposed_;
  std::vector<std::pair<Scope, std::string>> untied_;  ///< the weights for untie()
};

}  // namespace ebb::detail
