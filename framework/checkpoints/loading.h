// Matching a file's arrays with their places, and filling those only once all is known to be well.
#pragma once

#include <ebb/model_file.h>

#include "framework/checkpoints/format.h"
#include "framework/formats/safetensors_set.h"

namespace ebb::detail {

class ModelState;
class ReplicaState;

/// Nothing that a caller asks for is done before finish(), and then all of it is.
class Loading {
 public:
  /// Checks the file's version and its checksum, and holds its contents against writers. The
  /// context's threads limit those that read.
  Loading(SafetensorsSet& file, FileContent wanted, const LoadOptions& options,
          const Context& context, const ReplicaState* replica = nullptr);

  /// Null unless the checkpoint has a sharded optimizer.
  const ReplicaState* replica() const { return replica_; }
  bool has(const std::string& name) const { return names_.contains(name); }
  std::vector<std::string> names_under(const std::string& prefix) const;
  const TensorEntry& entry(std::size_t index) const { return file_.entry(index); }

  // Each of these claims an entry. If it is not there or does not fit, that is noted.
  std::optional<std::size_t> find(const std::string& name);
  std::optional<std::size_t> find(const std::string& name, const Shape& shape, DType dtype);
  /// Of one axis, however long.
  std::optional<std::size_t> find_list(const std::string& name, DType dtype);
  std::optional<double> number(const std::string& name);
  /// A whole number from 0 to 2^62.
  std::optional<std::int64_t> count(const std::string& name);

  /// Converts all of an entry into host memory, at once.
  void read(std::size_t index, DType dtype, void* to) const;
  /// Makes finish() fail.
  void refuse(const std::string& name, const std::string& reason);

  /// Has finish() convert `count` of an entry's elements, from `first` on, into device memory.
  void copy(std::size_t index, const Device& device, DType dtype, std::byte* to, std::size_t first,
            std::size_t count);
  /// Has finish() call `change`, which must not fail, before the copies and in this order.
  void then(std::function<void()> change) { changes_.push_back(std::move(change)); }
  /// The parameters and buffers, from `prefix` and their names within the scope.
  void take_values(const std::string& prefix, const Scope& scope);

  /// Claims `prefix` and the name of each imported buffer or tied weight, and what is under that.
  void pass_over_untrained(const std::string& prefix, const Scope& scope);
  /// If all is well and the file has other values for an imported weight than for the one that it
  /// is tied to, makes it a parameter and returns true. Then everything must be asked for again.
  bool untie();

  /// The error lists all that does not fit.
  LoadReport finish();

 private:
  struct Piece {
    std::size_t index;
    Device device;
    DType dtype;
    std::byte* to;
    std::size_t first, count;
  };

  /// Before the scope's values are taken.
  void match_imported(const std::string& prefix, const Scope& scope);
  void list_names(FileContent wanted, bool is_checkpoint);
  void note_misshaped(const std::string& name, const Shape& stored, const std::string& wanted);
  bool check_type(const std::string& name, DType stored, DType wanted);
  void apply() const;

  SafetensorsSet& file_;
  const LoadOptions& options_;
  const ReplicaState* replica_;
  int threads_;
  const char* target_;                        ///< for errors
  std::map<std::string, std::size_t> names_;  ///< after the options, to the file's entries
  std::vector<bool> claimed_;
  LoadReport report_;
  std::string problems_;
  std::vector<ModelState*> models_;
  std::vector<std::function<void()>> changes_;
  std::vector<Piece> pieces_;
  std::vector<std::pair<Scope, std::string>> untied_;  ///< in the file, by names within the scopes
};

}  // namespace ebb::detail
