// The collectives of the runs and reads that use fully sharded parameters.
#pragma once

#include <atomic>

#include "framework/parallel/full_bucket.h"
#include "framework/parallel/gather_window.h"
#include "framework/runtime/executor.h"

namespace ebb::detail {

/// Replicas record different graphs, and one may read while the others go on to their step. So each
/// run is a round: all replicas, wherever they are waiting, list the collectives that they need,
/// and all make every one on any list, in one order that keeps each list's own.
class ReplicaGatherer final : public ShardGatherer, public ShardServer {
 public:
  using Form = ShardedParameter::Form;

  /// Makes it if need be.
  static ReplicaGatherer& of(ReplicaState& replica);
  explicit ReplicaGatherer(ReplicaState& replica) : replica_(replica) {}

  // These two belong inside an exchange.
  std::shared_ptr<FullBucket> add_bucket(std::shared_ptr<ReplicaState> replica,
                                         BucketLayout layout);
  /// Frees the models that no replica has any more.
  void release_unused();

  /// A round of its own, for a range of one bucket.
  void gather(FullBucket& bucket, Form form, std::size_t first, std::size_t count, std::byte* to);

  bool arrange(const Plan& plan, std::span<ParameterState* const> parameters,
               std::span<void*> bases, Stack& scratch) override;
  std::span<const std::size_t> sections(const Plan& plan, std::span<void* const> bases) override;
  void section_done(std::size_t section) override;
  void interrupt() override;
  void serve() override;
  void retire() noexcept override { models_.clear(); }

  double samples = 0;  ///< of the minimize() that is running, or 0

 private:
  struct Transfer {
    std::uint32_t bucket;
    std::uint16_t form, reduces;
    std::size_t first, count;
    bool operator==(const Transfer&) const = default;
  };
  /// At one time, these come in this order, so that memory is left before it is taken again.
  enum class Action : std::uint8_t { send, add, fetch, await };
  struct Event {
    std::size_t time;
    Action action;
    std::size_t stay;
  };
  /// A base that stands for part of one of the window's arrays.
  struct Part {
    std::size_t array = ~std::size_t{0}, offset = 0;
  };

  void claim();
  void find_parts(std::span<ParameterState* const> parameters, std::span<void* const> bases);
  void find_uses(const Plan& plan);
  void list_events(std::size_t launches);
  FullBucket& bucket_of(std::size_t array) const {
    return *used_[array / ShardedParameter::form_count];
  }
  static Form form_of(std::size_t array) {
    return static_cast<Form>(array % ShardedParameter::form_count);
  }

  void open_round();
  void exchange_lists();
  /// Makes the others' transfers up to this replica's next, or all that are left if it has none.
  /// Leaves `takers_` as they are for that one.
  void catch_up();
  void close_round();

  ReplicaState& replica_;
  /// A replica that has dropped a model must still serve its shards, until all have.
  std::vector<std::shared_ptr<ModelState>> models_;
  std::vector<std::weak_ptr<FullBucket>> buckets_;  ///< by number
  std::atomic<bool> is_busy_ = false;

  // Of the current run.
  std::vector<FullBucket*> used_;
  std::vector<BucketMember*> members_;
  std::vector<Part> parts_;  ///< by base
  std::vector<std::pair<std::size_t, std::size_t>>
      tabled_;  ///< a table, and an array that it reaches
  GatherWindow window_;
  std::byte* memory_ = nullptr;
  std::vector<Event> events_;
  std::size_t next_event_ = 0;
  std::vector<std::size_t> section_ends_;
  std::vector<ReplicaState::Ticket> tickets_;  ///< by stay

  // Of the current round.
  std::vector<Transfer> own_, all_;
  std::vector<std::span<const Transfer>> lists_;  ///< by rank, what is left
  std::vector<std::size_t> offsets_;
  std::vector<std::optional<double>> takers_;  ///< as FullBucket::start_reduce takes them
  Block spare_;                                ///< for the others' transfers
};

}  // namespace ebb::detail
