// What a Model refers to: parameters as views of flat buffers, and their versions.
#pragma once

#include <ebb/model.h>

#include <atomic>
#include <deque>
#include <exception>
#include <list>
#include <map>
#include <mutex>

#include "devices/memory/device_state.h"
#include "framework/model/buffer_journal.h"
#include "framework/model/sharded_parameter.h"
#include "framework/model/update_listeners.h"

namespace ebb::detail {

class ModelAgreement;

/// In bytes. Each parameter is padded to a multiple of it.
inline constexpr std::size_t parameter_alignment = 256;

/// Two flat buffers with the same layout, of one type on one device. A run of parameters lies in
/// them end to end, so any range can be updated, sent or sharded without knowing their bounds.
struct Bucket {
  Device device;
  std::size_t used = 0, capacity = 0;  ///< bytes
  Block values;     ///< on a replica, allocated by its first use, which full sharding forestalls
  Block gradients;  ///< allocated by the first backward pass, so that inference does without
  bool holds_buffers = false;  ///< if so, they may be of any type, and it holds no parameter
};

/// The rows of a table's gradient that may not be zero.
class TouchedRows {
 public:
  /// After this, add() cannot fail.
  void reserve(std::int64_t table_rows) {
    rows_.reserve(table_rows);
    listed_.resize(table_rows);
  }
  void add(std::int64_t row, std::int64_t table_rows) {
    listed_.resize(table_rows);
    if (listed_[row]) return;
    rows_.push_back(row);
    listed_[row] = true;
  }
  void clear() {
    for (const std::int64_t row : rows_) listed_[row] = false;
    rows_.clear();
    all = false;
  }
  std::span<const std::int64_t> rows() const { return rows_; }

  bool all = false;

 private:
  std::vector<std::int64_t> rows_;
  std::vector<bool> listed_;
};

/// What a load was reading when it failed midway. Only a load of as much again repairs that.
enum class TornBy : std::uint8_t { nothing, model, checkpoint };

/// First values that are drawn only when something uses them, since a load may replace them first.
struct PendingDraw {
  PendingDraw(const InitializerRule& given, const RandomStream& own) : rule(given), stream(own) {}
  InitializerRule rule;
  RandomStream stream;
  std::atomic<bool> is_done = false;
};

/// A load codes a row at a time or more, in a buffer of this many elements.
inline constexpr std::int64_t widest_quantized = 1 << 17;
/// The codes of a row depend on the others of its group. So a matrix that is coded in pieces is cut
/// at multiples of this.
constexpr std::size_t rows_coded_together(std::int64_t columns) {
  return columns <= widest_quantized / 32 ? 32 : widest_quantized / columns;
}

/// What a parameter was before it became a buffer of bytes, [rows, the bytes of each].
struct Quantized {
  Coding coding;
  Shape shape;
  DType dtype;  ///< f32 in place of 16 bits, which would round the decoded weights
};

/// A product of low rank that linear layers add to some rows of their result.
struct Adapter {
  Parameter down, up;  ///< [rank, inputs] and [rows, rank], of another model
  std::int64_t first_row;
  double scale, dropout;
};

struct ParameterState {
  ModelState* model = nullptr;
  std::size_t index = 0;  ///< within the model
  std::string name;
  Shape shape;
  DType dtype = DType::f32;
  std::size_t count = 0;
  Bucket* bucket = nullptr;
  std::size_t offset = 0;  ///< bytes into the bucket
  std::uint64_t version = 0;
  bool trainable = true;
  /// If false the gradient is zero, whatever its memory holds. So zeroing costs nothing: the next
  /// backward pass overwrites instead of adding.
  bool has_gradient = false;
  /// There is no gradient and its memory is zero too, so adding a few rows to it is enough.
  bool gradient_is_clear = false;
  bool sparse = false;  ///< optimizers update only the touched rows
  TouchedRows touched = {};
  std::uint64_t replaced_version = 0;  ///< when it was last overwritten by set() or load()
  TornBy torn_by = TornBy::nothing;
  /// Other processes may change the values at any time, which `version` does not show.
  bool shared = false;
  std::unique_ptr<PendingDraw> pending = {};
  /// If set, its bucket has no memory, and no replica holds it whole.
  std::unique_ptr<ShardedParameter> sharded = {};
  std::uint32_t moves = 0;                   ///< how often `sharded` has changed
  bool is_linear = false, is_table = false;  ///< a Linear or an Embedding uses it
  std::optional<Quantized> quantized = {};
  std::vector<Adapter> adapters = {};
  /// Changes with `quantized` and `adapters`, after which what was traced with it is out of date.
  std::uint32_t form = 0;
  // Of a buffer.
  bool awaits_update = false;  ///< a graph has recorded an update of it, and not yet made it
  BufferJournal::Entry journal = {};
  std::size_t place_in_kernel = 0;  ///< its index in the latest update's ranges; may be stale

  void drop_gradient() {
    has_gradient = false;
    touched.clear();
    if (sharded) sharded->drop_gradient();
  }

  bool is_buffer() const { return bucket->holds_buffers; }
  /// Whether it holds weights in 16 bits or fewer, which are never trained.
  bool is_coded() const { return quantized || (is_low_precision(dtype) && !is_buffer()); }
  bool can_train() const { return !is_buffer() && !is_coded(); }
  /// Nothing unless it is coded.
  std::optional<CodedRow> coded_row() const {
    if (!is_coded()) return {};
    return CodedRow{quantized ? quantized->coding : coding_of(dtype), shown_shape()[-1]};
  }
  // As its user sees it.
  const Shape& shown_shape() const { return quantized ? quantized->shape : shape; }
  DType shown_dtype() const { return quantized ? quantized->dtype : dtype; }
  const Device& device() const { return bucket->device; }
  Backend& backend() const { return state_of(device()).backend(); }
  /// Its name without the prefix of a scope that contains it.
  std::string name_within(const Scope& scope) const { return name.substr(scope.prefix().size()); }
  std::size_t bytes() const { return count * size_of(dtype); }
  bool is_pending() const { return pending && !pending->is_done.load(std::memory_order_acquire); }
  /// Draws them if they are pending. An error if a load has torn them, or if they are sharded.
  std::byte* values() const;
  /// Where they lie, whatever it holds.
  std::byte* memory() const;
  /// As those two, for as much as this replica holds.
  Share own_values() const;
  Share own_memory() const;
  /// What a graph has for their address.
  void* bound_values() const {
    return sharded ? sharded->stand_in(ShardedParameter::Form::values) : values();
  }
  /// Converts a range of the values into the host's memory.
  void read(std::size_t first, std::size_t elements, void* to, DType to_type) const;
  void require_whole() const;
  std::byte* gradient() const;
};

/// How an importer, such as ONNX's, has treated one of its file's tensors. With this record, a
/// model still loads a file that was saved after an import that trained or tied other tensors.
struct ImportedName {
  /// The parameter that it is tied to, or whose saved values it takes if it has none of its own.
  std::string source = {};
  bool tied = false;  ///< it is not a parameter, unless a saved model gives it its own values
  bool transposed = false;
};

/// A graph that has recorded updates of buffers, and has not made them yet.
class BufferUpdater {
 public:
  /// Makes the updates. If the graph has failed and fails again, they are kept for a later call,
  /// or dropped if `for_good` is set.
  virtual void settle(bool for_good) = 0;

 protected:
  ~BufferUpdater() = default;
};

class ModelState : public std::enable_shared_from_this<ModelState> {
 public:
  ModelState(const Context& context, const ModelOptions& options);

  const Context& context() const { return context_; }
  DType dtype() const { return dtype_; }
  /// With the buffers.
  std::deque<ParameterState>& parameters() { return parameters_; }
  ParameterState* find(const std::string& name);
  /// The parameters whose names start with `prefix`, in the order of their creation.
  std::vector<ParameterState*> members(const std::string& prefix);
  bool has_members(const std::string& prefix) const;
  Parameter handle(ParameterState& parameter);
  Parameter add(const std::string& name, const Shape& shape, const Initializer& initializer,
                const BufferOptions& options, bool is_buffer);

  /// Turns matrices into buffers of bytes, and frees the buckets that they were in.
  void quantize(std::span<ParameterState* const> matrices, Coding coding);
  /// Makes a quantized matrix a frozen parameter again, with these values.
  void unquantize(ParameterState& parameter, const Values& values);

  /// Leaves a parameter's values to `sharded`, or without one gives it room for them again.
  void rehouse(ParameterState& parameter, std::unique_ptr<ShardedParameter> sharded);
  /// Frees the memory that rehoused parameters have left.
  void drop_unused_buckets();

  /// Removes the latest parameters, to which nothing may refer, until `count` are left.
  void truncate(std::size_t count) noexcept;

  /// Changes whenever any parameter's version does.
  std::uint64_t version() const { return version_; }
  /// Call this before reading any buffer.
  void settle_buffers(bool for_good = false) const {
    if (buffer_updater) buffer_updater->settle(for_good);
  }
  /// Call this before changing any values, and updated() for each parameter that is changed.
  void begin_update() {
    settle_buffers(true);
    call_listeners();
  }
  /// In place of begin_update() for a BufferUpdater, which that would call again.
  void call_listeners() { listeners_.call_all(*this); }
  void updated(ParameterState& parameter) { parameter.version = ++version_; }
  /// In place of updated(), for values that do not follow from the earlier ones.
  void replaced(ParameterState& parameter) {
    updated(parameter);
    parameter.replaced_version = parameter.version;
    parameter.journal.phase = BufferJournal::Entry::Phase::none;
  }
  /// The listener is called once, before the next update.
  void listen(UpdateListener& listener) { listeners_.add(listener); }
  void forget(UpdateListener& listener) noexcept { listeners_.remove(listener); }

  std::mutex drawing;        ///< among the threads that read the model
  bool is_snapshot = false;  ///< a Publisher's copy, never updated while a graph uses it
  /// The lock of the graph that is adding to the gradients, or null.
  std::atomic<const void*> backward_lock = nullptr;
  std::map<std::string, ImportedName> imported;
  BufferUpdater* buffer_updater = nullptr;  ///< one at a time, so that updates keep their order
  BufferJournal journal;
  std::weak_ptr<ModelAgreement> agreement;  ///< while it has a sharded optimizer

 private:
  Bucket& bucket_for(const Device& device, std::size_t bytes, bool for_buffer);
  /// Gives it a place at the end of a bucket, which it does not take up yet.
  void place(ParameterState& parameter, const Device& device, bool is_buffer);
  /// Gives it the place and the type of `moved`, which holds its values.
  void move_to(ParameterState& parameter, const ParameterState& moved);
  void move_out(ParameterState& parameter, std::optional<Coding> coding);

  Context context_;
  Device device_;
  DType dtype_;
  bool shared_;
  std::list<Bucket> buckets_;
  std::deque<ParameterState> parameters_;
  std::map<std::string, std::size_t> index_;
  std::uint64_t version_ = 0;
  UpdateListeners listeners_;
};

/// If an exception ends its life, it takes back the parameters that have been added meanwhile. So a
/// layer that cannot be made leaves no part behind, and can be made again under the same name.
class ParameterTransaction {
 public:
  explicit ParameterTransaction(ModelState& model)
      : model_(model), count_(model.parameters().size()) {}
  explicit ParameterTransaction(const Scope& scope) : ParameterTransaction(state_of(scope)) {}
  ~ParameterTransaction() {
    if (std::uncaught_exceptions() > exceptions_) model_.truncate(count_);
  }
  ParameterTransaction(const ParameterTransaction&) = delete;
  ParameterTransaction& operator=(const ParameterTransaction&) = delete;

 private:
  ModelState& model_;
  std::size_t count_;
  int exceptions_ = std::uncaught_exceptions();
};

/// Draws a parameter's first values, on the host so that all devices start alike. If `may_wait`, it
/// may leave them pending, as it always does on a replica.
void initialize(ParameterState& parameter, const Initializer& initializer, bool may_wait);
void draw_pending(const ParameterState& parameter);

/// Stores numbers from the element `first` on, as its user counts them. If it is quantized, they
/// are whole rows.
void write_weights(const ParameterState& parameter, std::size_t first, const Values& values);
/// Codes whole rows on the host.
void encode_rows(const CodedRow& row, bool is_table, std::span<const float> weights, std::byte* to);
/// The values of a quantized parameter.
Tensor dequantized(const ParameterState& parameter);

/// A scope with a prefix and no parameters is most likely misspelt, and is an error.
void require_parameters(const Scope& scope, const char* action);

inline bool is_imported(const ParameterState& parameter) {
  return parameter.model->imported.contains(parameter.name);
}

inline bool contains(const Scope& scope, const ParameterState& parameter) {
  return parameter.model == &state_of(scope) && parameter.name.starts_with(scope.prefix());
}

}  // namespace ebb::detail
