// The gradients gathered since the last step, which every checkpoint has.
#include <algorithm>

#include "devices/base/convert.h"
#include "framework/checkpoints/part.h"
#include "framework/model/model_state.h"
#include "framework/replicas/replica_state.h"

namespace ebb::detail {
namespace {

/// How much of a gradient may be other than zero, in rising order.
enum class GradientExtent : std::uint8_t { none, rows, all };

/// For each parameter, the greatest extent on any replica.
std::vector<GradientExtent> gradient_extents(const std::vector<Parameter>& parameters,
                                             ReplicaState* replica) {
  using enum GradientExtent;
  std::vector<GradientExtent> extents, gathered;
  for (const Parameter& handle : parameters) {
    const ParameterState& parameter = state_of(handle);
    extents.push_back(!parameter.has_gradient ? none : parameter.touched.all ? all : rows);
  }
  if (!replica) return extents;
  replica->exchange({Announcement::Kind::checkpoint, extents.size()},
                    [&] { replica->gather<GradientExtent>(extents, gathered); });
  for (std::size_t i = 0; i < gathered.size(); ++i)
    extents[i % extents.size()] = std::max(extents[i % extents.size()], gathered[i]);
  return extents;
}

/// The rows that any replica has touched. A row may come more than once.
std::vector<std::int64_t> touched_rows(const ParameterState& parameter, ReplicaState* replica) {
  const std::span<const std::int64_t> own = parameter.touched.rows();
  if (!replica) return {own.begin(), own.end()};
  std::vector<std::size_t> counts, offsets{0};
  replica->announce({Announcement::Kind::checkpoint, parameter.index});
  replica->gather<std::size_t>(std::array{own.size()}, counts);
  for (const std::size_t count : counts) offsets.push_back(offsets.back() + count);
  std::vector<std::int64_t> rows(offsets.back());
  std::ranges::copy(own, rows.data() + offsets[replica->rank()]);
  replica->all_gather_on_host(rows.data(), DType::i64, offsets);
  replica->end_exchange();
  return rows;
}

/// A chunk of all replicas' gradients laid end to end, with zeros for a replica that has none.
void gather_gradients(const ParameterState& parameter, ReplicaState& replica, std::size_t offset,
                      std::span<std::byte> chunk) {
  std::vector<std::size_t> offsets;
  for (int rank = 0; rank <= replica.size(); ++rank)
    offsets.push_back(std::clamp(rank * parameter.bytes(), offset, offset + chunk.size()) - offset);
  const std::size_t start = offsets[replica.rank()];
  const std::span own = chunk.subspan(start, offsets[replica.rank() + 1] - start);
  std::ranges::fill(own, std::byte{0});
  if (parameter.has_gradient && !own.empty()) {
    download_bytes(parameter.device(), own.data(),
                   parameter.gradient() + (offset + start) % parameter.bytes(), own.size());
  }
  replica.all_gather_on_host(chunk.data(), DType::u8, offsets);
}

/// The replicas' gradients of a fully sharded parameter have been added up, so only that is left.
void read_mean_gradient(const ParameterState& parameter, std::size_t offset,
                        std::span<std::byte> chunk) {
  const std::size_t element = size_of(parameter.dtype);
  const Block part(parameter.device(), chunk.size(), Pool::scratch);
  parameter.sharded->gather(ShardedParameter::Form::gradient, offset / element,
                            chunk.size() / element, part.data());
  download_bytes(parameter.device(), chunk.data(), part.data(), chunk.size());
}

/// Where a load puts it.
Share gradient_to_load(ParameterState& parameter, Loading& loading) {
  if (!parameter.sharded) return {parameter.gradient(), 0, parameter.count};
  loading.then([&parameter] { parameter.sharded->expect_mean_gradient(); });
  return parameter.sharded->own(ShardedParameter::Form::gradient);
}

void save_gradients(const Scope& model, Saving& saving, const std::string& name) {
  ReplicaState* replica = saving.replica();
  const std::vector<Parameter> parameters = model.parameters();
  const std::vector<GradientExtent> extents = gradient_extents(parameters, replica);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (extents[i] == GradientExtent::none) continue;
    const ParameterState& parameter = state_of(parameters[i]);
    const std::string own = parameter.name_within(model);
    if (parameter.sharded) {
      saving.add({name + "/values/" + own, parameter.dtype, parameter.shape},
                 std::bind_front(read_mean_gradient, std::cref(parameter)));
    } else if (replica) {
      saving.add_sharded(
          {name + "/replicas/" + own, parameter.dtype, {replica->size(), parameter.count}},
          std::bind_front(gather_gradients, std::cref(parameter), std::ref(*replica)));
    } else {
      saving.add_like(name + "/values/" + own, parameter, parameter.gradient());
    }
    if (extents[i] == GradientExtent::all) continue;
    const std::vector<std::int64_t> rows = touched_rows(parameter, replica);
    saving.add_copy({name + "/rows/" + own, DType::i64, {rows.size()}}, rows.data());
  }
}

TouchedRows read_touched_rows(const Shape& shape, Loading& loading, const std::string& name) {
  TouchedRows touched;
  touched.all = !loading.has(name);
  const FileTensor* rows = touched.all ? nullptr : loading.find(name, std::nullopt, DType::i64);
  if (!rows) return touched;
  for (const std::int64_t row : loading.read<std::int64_t>(*rows)) {
    if (shape.rank() == 0 || row < 0 || row >= shape[0]) {
      loading.refuse(name, fmt::format("names row {} of {}", row, shape));
      break;
    }
    touched.add(row, shape[0]);
  }
  return touched;
}

/// If there are as many replicas as saved the file, each takes its own gradient. Otherwise all take
/// the mean, as a step would.
bool take_replicas_gradient(ParameterState& parameter, Loading& loading, const std::string& name) {
  const FileTensor* found = loading.find(name);
  if (!found) return false;
  const std::size_t replicas =
      found->shape.rank() == 2 && found->shape[0] > 0 ? found->shape[0] : 1;
  const std::size_t count = parameter.count;
  if (!loading.find(name, Shape{replicas, count}, parameter.dtype)) return false;
  const Share own = gradient_to_load(parameter, loading);
  if (const ReplicaState* replica = loading.replica();
      replica && !parameter.sharded && std::cmp_equal(replica->size(), replicas)) {
    loading.copy(*found, parameter.device(), parameter.dtype, own.data, replica->rank() * count,
                 count);
    return true;
  }
  const std::vector<double> all = loading.read<double>(*found);
  std::vector<double> mean(count);
  for (std::size_t i = 0; i < all.size(); ++i)
    mean[i % count] += all[i] / static_cast<double>(replicas);
  std::vector<std::byte> bytes(own.count * size_of(parameter.dtype));
  convert(mean.data() + own.first, DType::f64, bytes.data(), parameter.dtype, own.count);
  loading.then([&parameter, own, bytes = std::move(bytes)] {
    upload_bytes(parameter.device(), own.data, bytes.data(), bytes.size());
  });
  return true;
}

void load_gradients(const Scope& model, Loading& loading, const std::string& name) {
  for (const char* kind : {"/values/", "/replicas/", "/rows/"})
    loading.pass_over_untrained(name + kind, model);
  loading.then([parameters = model.parameters()] {
    for (const Parameter& handle : parameters) state_of(handle).drop_gradient();
  });
  for (const Parameter& handle : model.parameters()) {
    ParameterState& parameter = state_of(handle);
    const std::string own = parameter.name_within(model);
    const std::string values = name + "/values/" + own, replicas = name + "/replicas/" + own;
    const bool is_taken =
        loading.has(values)
            ? loading.take_like(values, parameter, gradient_to_load(parameter, loading))
            : loading.has(replicas) && take_replicas_gradient(parameter, loading, replicas);
    if (!is_taken) continue;
    loading.then([&parameter, touched = read_touched_rows(parameter.shape, loading,
                                                          name + "/rows/" + own)]() mutable {
      parameter.has_gradient = true;
      parameter.gradient_is_clear = false;
      parameter.touched = std::move(touched);
    });
  }
}

}  // namespace

CheckpointPart gradients_part(const Scope& model) {
  return {std::bind_front(save_gradients, model), std::bind_front(load_gradients, model)};
}

}  // namespace ebb::detail
