// Shuffles a data set into batches, and makes them on other threads before they are needed.
#include <ebb/loader.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <list>
#include <numeric>
#include <thread>
#include <utility>

#include "devices/base/blocked_signals.h"
#include "devices/base/fail.h"
#include "devices/base/forks.h"
#include "devices/base/philox.h"
#include "framework/checkpoints/part.h"

namespace ebb {

class Loader::State {
 public:
  State(std::size_t samples, Maker make, const LoaderOptions& options)
      : make_(std::move(make)),
        options_(options),
        size_(static_cast<std::size_t>(options.batch_size)),
        batches_((samples + (options.drop_last ? 0 : size_ - 1)) / size_),
        order_(samples) {}

  ~State() {
    take_over_from_parent();
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  std::size_t batches() const { return batches_; }
  std::size_t epoch() const { return epoch_; }

  std::optional<Batch> next() {
    take_over_from_parent();
    if (given_ == batches_) {
      given_ = 0;
      ++epoch_;
      return {};
    }
    while (std::ssize(threads_) < options_.threads) {
      const detail::BlockedSignals blocked;
      threads_.emplace_back([this] { work(); });
    }
    while (std::ssize(results_) <= options_.threads * options_.prefetch) queue_batch();
    std::future<Batch> result = std::move(results_.front());
    results_.pop_front();
    ++given_;
    if (threads_.empty()) take_task()();
    return result.get();
  }

  void save(detail::Saving& saving, const std::string& name) const {
    saving.add_number<std::int64_t>(name + "/seed", options_.seed);
    saving.add_number<std::int64_t>(name + "/samples", order_.size());
    saving.add_number<std::int64_t>(name + "/epoch", epoch_);
    saving.add_number<std::int64_t>(name + "/position", std::min(given_ * size_, order_.size()));
  }

  void load(detail::Loading& loading, const std::string& name) {
    const auto seed = loading.number<std::int64_t>(name + "/seed");
    const auto samples = loading.count(name + "/samples"), epoch = loading.count(name + "/epoch"),
               position = loading.count(name + "/position");
    if (!seed || !samples || !epoch || !position) return;
    if (*samples != std::ssize(order_) || *position > *samples) {
      return loading.refuse(name, fmt::format("is at sample {} of {}, but the data set now has {}",
                                              *position, *samples, order_.size()));
    }
    // With another batch size, it goes on with the batch that holds the next sample.
    const std::size_t given = *position == *samples ? batches_ : *position / size_;
    loading.then([this, seed = *seed, ended = *epoch, given] {
      take_over_from_parent();
      seek(seed, ended, given);
    });
  }

 private:
  using Task = std::packaged_task<Batch()>;

  std::uint64_t draw(std::uint64_t sequence, std::uint64_t index) const {
    const auto [words] = detail::philox({options_.seed, sequence}, index);
    return std::uint64_t{words[0]} << 32 | words[1];
  }

  void seek(std::uint64_t seed, std::size_t epoch, std::size_t given) {
    options_.seed = seed;
    epoch_ = epoch;
    given_ = given;
    queued_ = epoch * batches_ + given;
    shuffled_for_.reset();
    results_.clear();
    const std::lock_guard lock(mutex_);
    tasks_.clear();
  }

  /// A forked child has none of the threads, so it queues the batches still to come anew.
  void take_over_from_parent() {
    if (!origin_.is_inherited()) return;
    detail::abandon(origin_, threads_, mutex_, wake_, tasks_);
    seek(options_.seed, epoch_, given_);
  }

  void queue_batch() {
    const std::size_t epoch = queued_ / batches_, first = queued_ % batches_ * size_;
    if (std::exchange(shuffled_for_, epoch) != epoch) {
      std::iota(order_.begin(), order_.end(), 0);
      for (std::size_t i = order_.size(); options_.shuffle && i > 1; --i) {
        std::swap(order_[i - 1], order_[draw(epoch + 1, i) % i]);
      }
    }
    const auto chosen = std::span(order_).subspan(first, std::min(size_, order_.size() - first));
    Task task([this, samples = std::vector<std::size_t>(chosen.begin(), chosen.end()),
               seed = draw(0, queued_)] { return make_(samples, seed); });
    results_.push_back(task.get_future());
    const std::lock_guard lock(mutex_);
    try {
      tasks_.push_back(std::move(task));
    } catch (...) {
      results_.pop_back();
      throw;
    }
    ++queued_;
    wake_.notify_one();
  }

  /// Waits for a task. Gives an empty one if it is time to stop.
  Task take_task() {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
    if (stopping_) return {};
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  void work() {
    for (Task task = take_task(); task.valid(); task = take_task()) std::exchange(task, {})();
  }

  Maker make_;
  LoaderOptions options_;
  std::size_t size_, batches_;
  std::vector<std::size_t> order_;
  std::optional<std::size_t> shuffled_for_;  ///< the epoch that `order_` is of
  std::size_t epoch_ = 0;
  std::size_t queued_ = 0;  ///< batches, in all epochs
  std::size_t given_ = 0;   ///< batches that next() has returned in this epoch
  std::deque<std::future<Batch>> results_;

  std::mutex mutex_;  ///< for the next two
  std::list<Task> tasks_;
  bool stopping_ = false;
  std::condition_variable wake_;
  std::vector<std::thread> threads_;
  detail::Origin origin_;
};

Loader::Loader(Integer samples, Maker make, const LoaderOptions& options) {
  const auto is_modest = [](std::int64_t count) { return count >= 0 && count <= 1024; };
  if (samples < 0 || !make || options.batch_size < 1 || !is_modest(options.threads) ||
      !is_modest(options.prefetch)) {
    detail::fail(
        "Loader: needs at least 0 samples, a function, a batch_size of at least 1, and threads and "
        "prefetch from 0 to 1024");
  }
  state_ = std::make_shared<State>(static_cast<std::size_t>(samples), std::move(make), options);
}

std::size_t Loader::batches() const { return state().batches(); }
std::size_t Loader::epoch() const { return state().epoch(); }
std::optional<Loader::Batch> Loader::next() { return state().next(); }

void Checkpoint::add(const std::string& name, Loader& loader) {
  add_part(name, detail::watching_part(loader.state_, &Loader::State::save, &Loader::State::load));
}

}  // namespace ebb
