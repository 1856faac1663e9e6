// An optimizer's step among replicas: reduce-scatter, update of the own shard, all-gather.
#include <ebb/buffer.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "devices/base/fail.h"
#include "framework/parallel/replica_gatherer.h"
#include "framework/parallel/shard_bucket.h"

namespace ebb::detail {
namespace {

constexpr std::size_t no_bucket = ~std::size_t{0};
/// Sent in place of a count of touched rows, for a gradient that is dense.
constexpr std::size_t all_rows = ~std::size_t{0};

/// A hash of the settings that all replicas must step with.
std::uint64_t digest_of(const OptimizerState& optimizer, const StepOptions& options) {
  std::uint64_t digest = 0;
  const auto add = [&](double number) {
    // In f32, since hosts' libraries may round a schedule's cosine differently.
    digest =
        (digest ^ std::bit_cast<std::uint32_t>(static_cast<float>(number))) * 0x100000001B3 + 1;
  };
  for (const double number :
       {optimizer.scheduled_rate(), options.gradient_factor, options.clip_norm, options.clip_value,
        options.refuse_non_finite ? 1.0 : 0.0}) {
    add(number);
  }
  for (const OptimizerSlot& slot : optimizer.slots) {
    add(slot.group.learning_rate_factor);
    add(slot.group.weight_decay.value_or(-1));
    add(static_cast<double>(slot.steps));
  }
  return digest;
}

/// Replicas build different graphs, so buckets travel in a fixed order, and each replica first says
/// which parameters it has a gradient for.
class ShardedStepper final : public Stepper, private RunObserver {
 public:
  ShardedStepper(std::shared_ptr<ReplicaState> replica, OptimizerState& optimizer,
                 const ShardOptions& options)
      : replica_(std::move(replica)),
        optimizer_(optimizer),
        number_(replica_->optimizers++),
        model_size_(state_of(optimizer.scope).parameters().size()),
        agreement_(ModelAgreement::of(*replica_, state_of(optimizer.scope))),
        bucket_of_slot_(optimizer.slots.size(), no_bucket) {
    agreement_->share_values();
    house_parameters(replica_, optimizer, options.full, *agreement_);
    buckets_ = make_buckets(*replica_, optimizer);
    for (std::size_t i = 0; i < buckets_.size(); ++i) {
      for (const std::size_t slot : buckets_[i].slots()) bucket_of_slot_[slot] = i;
    }
  }

  std::span<ShardBucket> buckets() {
    require_same_parameters();
    return buckets_;
  }

  void backward(const Operand& loss, const StepOptions& options) override try {
    const auto samples = static_cast<double>(std::int64_t{options.samples});
    // A run's rounds cannot come in the middle of a step's exchange, so the step waits for them.
    if (replica_->server) {
      if (samples == 0) return;  // Once sent, its gradient could not be dropped.
      double& known = ReplicaGatherer::of(*replica_).samples;
      const auto forget = [](double* number) { *number = 0; };
      const std::unique_ptr<double, decltype(forget)> telling(&(known = samples), forget);
      return run_backward(loss, optimizer_.scope);
    }
    if (samples == 0 || !(replica_->device().is_gpu() || replica_->allows_other_threads()))
      return run_backward(loss, optimizer_.scope);
    prepare(options);
    run_backward(loss, optimizer_.scope, this);
  } catch (const std::exception& error) {
    interrupt(error.what());
    throw;
  }

  double collect(const StepOptions& options, std::vector<UpdatePiece>& pieces) override {
    if (!std::exchange(reduced_, false)) {
      prepare(options);
      open_step();
      for (ShardBucket& bucket : buckets_) send(bucket);
    }
    replica_->await(last_sent_);
    weigh_full_buckets();
    agreement_->reconcile(samples_);
    for (ShardBucket& bucket : buckets_) {
      if (bucket.is_table() && is_used(bucket)) reduce_table(bucket);
      for (const std::size_t slot : bucket.slots()) {
        if (used_anywhere_[slot]) bucket.add_piece(slot, pieces);
      }
    }
    return 1.0 / replica_->size();
  }

  double total(double part) override {
    replica_->gather<double>({&part, 1}, parts_);
    return std::accumulate(parts_.begin(), parts_.end(), 0.0);
  }

  void finish(bool updated) override {
    // A replica with no batch of its own has the others' statistics, which they have taken back.
    if (!updated) agreement_->reconcile(samples_);
    for (ShardBucket& bucket : buckets_) {
      if (bucket.full()) bucket.full()->drop_gradients();
      for (const std::size_t index : bucket.slots()) {
        OptimizerSlot& slot = optimizer_.slots[index];
        if (bucket.full()) slot.parameter->drop_gradient();
        if (!used_anywhere_[index]) continue;
        slot.parameter->drop_gradient();
        slot.parameter->gradient_is_clear = updated && bucket.moved_rows();
        if (!updated) continue;
        ++slot.steps;
        agreement_->updated(*slot.parameter);
      }
    }
    for (ShardBucket& bucket : buckets_) {
      if (updated && is_used(bucket)) bucket.publish();
    }
    replica_->end_exchange();
  }

  void interrupt(const char* reason) override {
    reduced_ = false;
    replica_->interrupt(reason);
  }

  ReplicaState* replica() override { return replica_.get(); }

  void read_moment(std::size_t slot, std::size_t moment, std::size_t offset,
                   std::span<std::byte> to) override {
    const ShardBucket* bucket = bucket_of(slot);
    if (!bucket) return;
    replica_->exchange(
        {Announcement::Kind::history, (number_ << 32) + slot * moment_count + moment}, [&] {
          replica_->read_shares(bucket->own_share(slot, moment), bucket->layout().dtype(), offset,
                                to);
        });
  }

  void reserve_moments(std::size_t slot) override {
    if (ShardBucket* bucket = bucket_of(slot)) bucket->reserve_moments();
  }

  Share own_share(std::size_t slot, std::size_t moment) override {
    const ShardBucket* bucket = bucket_of(slot);
    return bucket ? bucket->own_share(slot, moment) : Share{};
  }

 private:
  /// Cuts the backward pass after each bucket's last launch, so that the bucket can be sent early.
  std::span<const std::size_t> sections(const Plan& plan, std::span<void* const> bases) override {
    find_last_launches(plan, bases);
    section_ends_.clear();
    section_of_bucket_.clear();
    std::size_t end = 0;
    for (const ShardBucket& bucket : buckets_) {
      if (!bucket.is_table()) {
        for (const std::size_t slot : bucket.slots()) end = std::max(end, last_launches_[slot]);
      }
      if (section_ends_.empty() || section_ends_.back() != end) section_ends_.push_back(end);
      section_of_bucket_.push_back(section_ends_.size() - 1);
    }
    if (section_ends_.empty() || end != plan.launches.size())
      section_ends_.push_back(plan.launches.size());
    open_step();
    reduced_ = true;
    next_bucket_ = 0;
    return section_ends_;
  }

  void section_done(std::size_t section) override {
    for (; next_bucket_ < buckets_.size() && section_of_bucket_[next_bucket_] == section;
         ++next_bucket_) {
      if (send(buckets_[next_bucket_]) && section + 1 < section_ends_.size())
        replica_->traffic.overlapped += buckets_[next_bucket_].bytes();
    }
  }

  void require_same_parameters() const {
    const auto& parameters = state_of(optimizer_.scope).parameters();
    if (parameters.size() != model_size_) {
      fail("\"{}\" was added after the optimizer was sharded; call replica.shard(optimizer) again",
           parameters[model_size_].name);
    }
    for (const ShardBucket& bucket : buckets_) {
      if (const ParameterState* moved = bucket.find_moved()) {
        fail(
            "\"{}\" has been sharded anew for another optimizer; two that share fully sharded "
            "parameters need the same scope, and one whose rule is written with ops is sharded "
            "first",
            moved->name);
      }
    }
  }

  ShardBucket* bucket_of(std::size_t slot) {
    if (slot >= bucket_of_slot_.size()) require_same_parameters();
    return bucket_of_slot_[slot] == no_bucket ? nullptr : &buckets_[bucket_of_slot_[slot]];
  }

  /// The preparations for a step that need no other replica.
  void prepare(const StepOptions& options) {
    require_same_parameters();
    announcement_ = {Announcement::Kind::step, number_, digest_of(optimizer_, options),
                     static_cast<double>(std::int64_t{options.samples})};
    used_here_.clear();
    for (const OptimizerSlot& slot : optimizer_.slots) {
      // A fully sharded gradient has the other replicas' terms too.
      if (announcement_.number == 0 && !slot.parameter->sharded) slot.parameter->drop_gradient();
      used_here_.push_back(announcement_.number > 0 && slot.parameter->has_gradient ? 1 : 0);
    }
  }

  /// Finds when each gradient is complete. Only the launches that write one have its address.
  void find_last_launches(const Plan& plan, std::span<void* const> bases) {
    base_uses_.clear();
    for (void* base : bases) base_uses_.emplace_back(base, 0);
    std::size_t launches = 0;
    for (std::size_t i = 0; i < plan.addresses.size(); ++i) {
      while (launches < plan.launches.size() && plan.launches[launches].first_address <= i)
        ++launches;
      base_uses_[plan.addresses[i].base].second = launches;
    }
    std::ranges::sort(base_uses_, std::greater());
    last_launches_.assign(optimizer_.slots.size(), 0);
    for (std::size_t slot = 0; slot < last_launches_.size(); ++slot) {
      const ParameterState& parameter = *optimizer_.slots[slot].parameter;
      if (bucket_of_slot_[slot] == no_bucket || !parameter.bucket->gradients.data()) continue;
      void* gradient = parameter.gradient();
      const auto use = std::ranges::lower_bound(base_uses_, gradient, std::greater(),
                                                &std::pair<void*, std::size_t>::first);
      if (use != base_uses_.end() && use->first == gradient) last_launches_[slot] = use->second;
      if (last_launches_[slot] > 0) used_here_[slot] = 1;
    }
  }

  /// Exchanges the counts of samples, and which parameters each replica has a gradient for.
  void open_step() {
    const std::span<const double> samples = replica_->announce(announcement_);
    samples_.assign(samples.begin(), samples.end());
    // With equal counts the sum needs no weights, since the update divides by their number.
    weight_.reset();
    if (std::ranges::count(samples, samples[0]) != replica_->size()) {
      weight_ = announcement_.number * replica_->size() /
                std::accumulate(samples.begin(), samples.end(), 0.0);
    }
    replica_->gather<std::uint8_t>(used_here_, all_used_);
    used_anywhere_.assign(used_here_.size(), 0);
    for (std::size_t i = 0; i < all_used_.size(); ++i)
      used_anywhere_[i % used_here_.size()] |= all_used_[i];
  }

  bool is_used(const ShardBucket& bucket) const {
    return std::ranges::any_of(bucket.slots(),
                               [&](std::size_t slot) { return used_anywhere_[slot]; });
  }

  void zero_unused(const ShardBucket& bucket) {
    for (const std::size_t slot : bucket.slots()) {
      ParameterState& parameter = *optimizer_.slots[slot].parameter;
      if (used_here_[slot] || parameter.gradient_is_clear) continue;
      zero_bytes(parameter.device(), parameter.gradient(), parameter.bytes());
      parameter.gradient_is_clear = true;
    }
  }

  /// False if there is nothing to send. Tables wait for collect(), since a backward pass lists
  /// their rows only when it has ended.
  bool send(ShardBucket& bucket) {
    if (bucket.full() || bucket.is_table() || !is_used(bucket)) return false;
    zero_unused(bucket);
    last_sent_ = bucket.start_reduce(weight_);
    return true;
  }

  void weigh_full_buckets() {
    for (const ShardBucket& bucket : buckets_) {
      if (!bucket.full() || !is_used(bucket) || bucket.full()->weigh(samples_)) continue;
      replica_->end_exchange();  // Every replica finds the same.
      fail(
          "step: the replicas' `samples` differ, but backward has already added up their fully "
          "sharded gradients with equal weights; use minimize alone, or weigh each loss yourself "
          "and leave `samples` out");
    }
  }

  void reduce_table(ShardBucket& table) {
    const ParameterState& parameter = *optimizer_.slots[table.slots()[0]].parameter;
    const std::size_t rows = parameter.touched.all ? all_rows : parameter.touched.rows().size();
    replica_->gather<std::size_t>({&rows, 1}, row_counts_);
    zero_unused(table);
    if (std::ranges::count(row_counts_, all_rows) == 0)
      return table.reduce_rows(row_counts_, weight_);
    replica_->await(table.start_reduce(weight_));
  }

  std::shared_ptr<ReplicaState> replica_;
  OptimizerState& optimizer_;
  std::uint64_t number_;  ///< among the replica's sharded optimizers
  std::size_t model_size_;
  std::shared_ptr<ModelAgreement> agreement_;
  std::vector<ShardBucket> buckets_;
  std::vector<std::size_t> bucket_of_slot_;

  // Of the current step.
  Announcement announcement_;
  bool reduced_ = false;  ///< by a backward pass
  std::vector<double> samples_, parts_;
  std::optional<double> weight_;
  ReplicaState::Ticket last_sent_ = 0;
  std::vector<std::uint8_t> used_here_, used_anywhere_, all_used_;  ///< by slot
  std::vector<std::size_t> row_counts_;

  // Of the current backward pass.
  std::vector<std::pair<void*, std::size_t>> base_uses_;
  std::vector<std::size_t> last_launches_;  ///< by slot: how many launches finish its gradient
  std::vector<std::size_t> section_ends_, section_of_bucket_;
  std::size_t next_bucket_ = 0;
};

}  // namespace

std::unique_ptr<Stepper> make_sharded_stepper(std::shared_ptr<ReplicaState> replica,
                                              OptimizerState& optimizer,
                                              const ShardOptions& options) {
  return std::make_unique<ShardedStepper>(std::move(replica), optimizer, options);
}

std::span<ShardBucket> buckets_of(Stepper& sharded) {
  return static_cast<ShardedStepper&>(sharded).buckets();
}

}  // namespace ebb::detail
