// Keeping the replicas of a model equal through changes that no sharded optimizer made.
#include "framework/replicas/model_agreement.h"

#include <utility>

namespace ebb::detail {

std::shared_ptr<ModelAgreement> ModelAgreement::of(ReplicaState& replica, ModelState& model) {
  std::erase_if(replica.models, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<ModelAgreement> agreement = replica.models[&model].lock();
  if (!agreement) agreement = std::make_shared<ModelAgreement>(replica, model);
  replica.models[&model] = agreement;
  return agreement;
}

void ModelAgreement::updated(ParameterState& parameter) {
  model_.updated(parameter);
  versions_[parameter.index] = parameter.version;
}

void ModelAgreement::replaced_alike_since(std::uint64_t version) {
  for (std::size_t i = 0; i < versions_.size(); ++i) {
    if (model_.parameters()[i].replaced_version > version) updated(model_.parameters()[i]);
  }
}

void ModelAgreement::take_in_parameters() {
  while (versions_.size() < model_.parameters().size()) {
    ParameterState& parameter = model_.parameters()[versions_.size()];
    versions_.push_back(0);
    updated(parameter);
    replica_.broadcast(parameter, 0);
  }
}

void ModelAgreement::reconcile(std::span<const double> samples) {
  changes_.assign(versions_.size(), Change::none);
  for (std::size_t i = 0; i < versions_.size(); ++i) {
    const ParameterState& parameter = model_.parameters()[i];
    if (parameter.version != versions_[i])
      changes_[i] = parameter.replaced_version > versions_[i] ? Change::replaced : Change::updated;
  }
  replica_.gather<Change>(changes_, all_changes_);

  averaged_.clear();
  for (std::size_t i = 0; i < versions_.size(); ++i) {
    int first = 0;
    for (int rank = 1; rank < replica_.size(); ++rank) {
      if (change_on(rank, i) > change_on(first, i)) first = rank;
    }
    const Change change = change_on(first, i);
    if (change == Change::none) continue;
    ParameterState& parameter = model_.parameters()[i];
    updated(parameter);
    const bool real = parameter.dtype == DType::f32 || parameter.dtype == DType::f64;
    if (change == Change::updated && parameter.is_buffer() && real &&
        parameter.device() == replica_.device()) {
      averaged_.push_back(&parameter);
    } else {
      replica_.broadcast(parameter, first);
    }
  }
  for (const DType dtype : {DType::f32, DType::f64}) average(dtype, samples);
}

/// This replica's weight in a buffer's mean. Weights are equal if none that changed it had samples.
double ModelAgreement::own_weight(std::size_t parameter, std::span<const double> samples) const {
  if (change_on(replica_.rank(), parameter) == Change::none) return 0;
  double total = 0, changers = 0;
  for (int rank = 0; rank < replica_.size(); ++rank) {
    if (change_on(rank, parameter) == Change::none) continue;
    total += samples[rank];
    ++changers;
  }
  return total > 0 ? samples[replica_.rank()] / total : 1 / changers;
}

/// Buffers are many and small, so they travel packed as one array.
void ModelAgreement::average(DType dtype, std::span<const double> samples) {
  std::size_t count = 0;
  for (const ParameterState* buffer : averaged_)
    count += buffer->dtype == dtype ? buffer->count : 0;
  if (count == 0) return;
  const std::size_t bytes = count * size_of(dtype);
  if (packed_.size() < bytes) packed_ = Block(replica_.device(), bytes, Pool::scratch);
  Backend& backend = state_of(replica_.device()).backend();
  backend.zero(packed_.data(), bytes);

  // Neighbours with one weight are packed in one pass. A weight of 0 must hide even a NaN.
  ranges_.clear();
  std::size_t done = 0;
  double weight = 0;
  const auto pack = [&] {
    const auto run = std::span(ranges_).subspan(std::exchange(done, ranges_.size()));
    if (weight != 0) backend.sweep({.dtype = dtype, .ranges = run, .weight = weight});
  };
  std::byte* next = packed_.data();
  for (const ParameterState* buffer : averaged_) {
    if (buffer->dtype != dtype) continue;
    if (const double own = own_weight(buffer->index, samples); own != weight) {
      pack();
      weight = own;
    }
    ranges_.push_back({next, buffer->values(), static_cast<std::int64_t>(buffer->count)});
    next += buffer->bytes();
  }
  pack();

  offsets_.clear();
  for (int rank = 0; rank <= replica_.size(); ++rank)
    offsets_.push_back(count * rank / replica_.size());
  backend.synchronize();
  replica_.reduce_scatter(packed_.data(), dtype, offsets_, {});
  backend.synchronize();
  replica_.all_gather(packed_.data(), dtype, offsets_);
  for (FlatSweep::Range& range : ranges_) std::swap(range.to, range.from);
  backend.sweep({.dtype = dtype, .ranges = ranges_});
}

}  // namespace ebb::detail
