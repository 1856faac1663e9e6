// Keeping the replicas of a model equal through changes that no sharded optimizer made.
#include "framework/replicas/model_agreement.h"

#include <ebb/buffer.h>

#include <algorithm>
#include <utility>

#include "devices/base/fail.h"

namespace ebb::detail {

std::shared_ptr<ModelAgreement> ModelAgreement::of(ReplicaState& replica, ModelState& model) {
  std::shared_ptr<ModelAgreement> agreement = model.agreement.lock();
  if (!agreement) model.agreement = agreement = std::make_shared<ModelAgreement>(replica, model);
  return agreement;
}

void ModelAgreement::updated(ParameterState& parameter) {
  model_.updated(parameter);
  versions_[parameter.index] = parameter.version;
}

void ModelAgreement::share_values() {
  for (const ParameterState* changed : merge_statistics(std::vector<double>(replica_.size()))) {
    const int setter = first_rank(changed->index, &Change::replaced);
    replica_.broadcast(
        *changed, setter < replica_.size() ? setter : first_rank(changed->index, &Change::updated));
  }
  // Values that have yet to be drawn are not sent, so that a model need never be whole.
  struct Draw {
    bool is_pending = false;
    InitializerRule rule = {};
    RandomStream stream = {};
  };
  const std::size_t known = versions_.size();
  std::vector<Draw> own(model_.parameters().size() - known), all;
  for (std::size_t i = 0; i < own.size(); ++i) {
    const ParameterState& parameter = model_.parameters()[known + i];
    if (parameter.is_pending()) own[i] = {true, parameter.pending->rule, parameter.pending->stream};
  }
  replica_.gather<Draw>(own, all);
  for (const Draw& first : std::span(all).first(own.size())) {
    ParameterState& parameter = model_.parameters()[versions_.size()];
    versions_.push_back(0);
    updated(parameter);
    if (parameter.sharded) continue;
    parameter.pending =
        first.is_pending ? std::make_unique<PendingDraw>(first.rule, first.stream) : nullptr;
    if (!first.is_pending) replica_.broadcast(parameter, 0);
  }
}

void ModelAgreement::reconcile(std::span<const double> samples) {
  const std::vector<ParameterState*> changed = merge_statistics(samples);
  std::vector<std::size_t> own, all;
  for (const ParameterState* parameter : changed) {
    std::string bytes(parameter->bytes(), '\0');
    download_bytes(parameter->device(), bytes.data(), parameter->values(), bytes.size());
    own.push_back(std::hash<std::string>()(bytes));
  }
  replica_.gather<std::size_t>(own, all);
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (all[i] == all[i % own.size()]) continue;
    fail(
        "step: replicas 0 and {} have different values of \"{}\"; set or load the same values on "
        "every replica, or call shard on all of them after the change",
        i / own.size(), changed[i % own.size()]->name);
  }
}

int ModelAgreement::first_rank(std::size_t parameter, bool Change::*kind) const {
  int rank = 0;
  while (rank < replica_.size() && !(change_on(rank, parameter).*kind)) ++rank;
  return rank;
}

/// A buffer that has been updated, from values that all the replicas or none had replaced.
bool ModelAgreement::is_running_statistic(std::size_t parameter) const {
  for (int rank = 1; rank < replica_.size(); ++rank) {
    if (change_on(rank, parameter).replaced != change_on(0, parameter).replaced) return false;
  }
  return model_.parameters()[parameter].is_buffer() &&
         first_rank(parameter, &Change::updated) < replica_.size();
}

std::vector<ParameterState*> ModelAgreement::merge_statistics(std::span<const double> samples) {
  changes_.clear();
  for (std::size_t i = 0; i < versions_.size(); ++i) {
    const ParameterState& parameter = model_.parameters()[i];
    // The replicas agree on a change to a fully sharded parameter as they make it.
    if (parameter.sharded) versions_[i] = parameter.version;
    changes_.push_back({parameter.replaced_version > versions_[i],
                        parameter.version > std::max(parameter.replaced_version, versions_[i])});
  }
  replica_.gather<Change>(changes_, all_changes_);

  std::vector<ParameterState*> others;
  averaged_.clear();
  for (std::size_t i = 0; i < versions_.size(); ++i) {
    const int updater = first_rank(i, &Change::updated);
    if (std::min(updater, first_rank(i, &Change::replaced)) == replica_.size()) continue;
    ParameterState& parameter = model_.parameters()[i];
    updated(parameter);
    const bool real = parameter.dtype == DType::f32 || parameter.dtype == DType::f64;
    if (!is_running_statistic(i)) {
      others.push_back(&parameter);
    } else if (real && parameter.device() == replica_.device()) {
      averaged_.push_back(&parameter);
    } else {
      replica_.broadcast(parameter, updater);
    }
  }
  for (const DType dtype : {DType::f32, DType::f64}) average(dtype, samples);
  return others;
}

/// This replica's weight in a buffer's mean. Weights are equal if none that changed it had samples.
double ModelAgreement::own_weight(std::size_t parameter, std::span<const double> samples) const {
  if (!change_on(replica_.rank(), parameter).updated) return 0;
  double total = 0, changers = 0;
  for (int rank = 0; rank < replica_.size(); ++rank) {
    if (!change_on(rank, parameter).updated) continue;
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
  replica_.reduce_scatter(packed_.data(), dtype, offsets_, {});
  replica_.all_gather(packed_.data(), dtype, offsets_);
  for (FlatSweep::Range& range : ranges_) std::swap(range.to, range.from);
  backend.sweep({.dtype = dtype, .ranges = ranges_});
}

}  // namespace ebb::detail
