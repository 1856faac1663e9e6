// What a kind of device must provide: memory, transfers and kernels.
#pragma once

#include <ebb/context.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "devices/primitives/chain.h"
#include "devices/primitives/loop.h"
#include "devices/primitives/phases.h"
#include "devices/primitives/primitives.h"

namespace ebb::detail {

/// Where kernels keep copies of a product's B or a convolution's filters, in a layout of their own,
/// from one run to the next.
class WeightCache {
 public:
  struct Copy {
    std::byte* memory = nullptr;  ///< null if there is to be no copy
    bool is_current = false;      ///< if not, the caller must fill it
  };
  /// With the size, all that a copy's layout depends on.
  struct Form {
    Form(const Product& product)
        : dtype(product.dtype),
          sizes{product.n, product.k, product.b.transposed, product.b.pitch} {}
    Form(const ByteProduct& product)
        : dtype(product.b.is_signed ? DType::i8 : DType::u8), sizes{product.n, product.k} {}
    Form(const Convolution& shape)
        : dtype(shape.dtype),
          is_filter(true),
          sizes{shape.filters, shape.channels, shape.groups, shape.axes[0].size,
                shape.is_pointwise()} {}
    bool operator==(const Form&) const = default;

    DType dtype;
    bool is_filter = false;
    std::array<std::int64_t, 5> sizes;
  };
  virtual Copy find(const void* weight, const Form& form, std::size_t bytes) = 0;

 protected:
  ~WeightCache() = default;
};

/// A primitive made ready to run. One thread uses it at a time. Its back end must outlive it.
class Kernel : public Recycled {
 public:
  virtual ~Kernel() = default;
  /// Runs or enqueues the work without allocating. Call it only while a Backend::Use lives.
  /// `workspace` has workspace_bytes() bytes at a multiple of 256.
  virtual void run(void* const* operands, void* workspace) = 0;
  virtual std::size_t workspace_bytes() const { return 0; }
  /// Whose code it runs, such as "cuDNN", for the profiler to say. Null if that goes unsaid.
  virtual const char* provider() const { return nullptr; }
  /// False while a faster form is being compiled. A Replay made now would keep the slow one for
  /// good.
  virtual bool settled() { return true; }
  /// False if it may wait for its device, so that no Replay can ever hold it.
  virtual bool is_replayable() const { return true; }
  /// Says that the second operand, or that of a statement of a loop, is a parameter that is likely
  /// to be used again before it changes. The cache outlives the kernel's runs.
  virtual void reuse_weight(std::size_t /*statement*/, WeightCache& /*cache*/) {}
  /// Makes a loop's kernel what preparing the same loop with other levels would give. False if it
  /// must be prepared anew.
  virtual bool take_levels(const Loop& /*loop*/) { return false; }
};

/// Recorded runs of kernels, with their addresses. The kernels must outlive it.
class Replay {
 public:
  virtual ~Replay() = default;
  /// Call it only while a Backend::Use lives.
  virtual void launch() = 0;
};

/// Measures the time between points in a device's queue of work. Call its methods only while a
/// Backend::Use lives. It dies before its back end.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;
  /// Notes the moment at which all work so far is done, without waiting for it.
  virtual void stamp() = 0;
  /// Waits for the work, and gives for each stamp since the last call the seconds that have passed.
  virtual std::vector<double> take_ages() = 0;
};

class Backend;

/// A point in a device's queue of work, for another device to wait for. It dies before its back
/// end.
class Fence {
 public:
  virtual ~Fence() = default;
  /// Moves the point to after all the work given so far.
  virtual void place() = 0;
  /// The work that `other` is given from now on follows that point. The host does not wait.
  virtual void hold(Backend& other) = 0;
};

/// Lends device memory from a pool, at a multiple of 256, until prepare() returns.
/// Gives null if the pool cannot.
using Scratch = std::function<void*(std::size_t bytes)>;
/// Backend::prepare, with scratch memory that goes back after each call.
using PrepareAlone = std::function<std::unique_ptr<Kernel>(const Primitive& primitive)>;

/// Any thread may call any method. Work takes effect in the order of the calls.
class Backend {
 public:
  /// Prepares the calling thread to compute, and undoes that at the end. On a CPU it sets the
  /// floating-point mode; on a GPU it selects the device and locks the stream. Uses may nest.
  class Use {
   public:
    explicit Use(Backend& backend) : backend_(backend), saved_(backend.enter()) {}
    ~Use() { backend_.leave(saved_); }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

   private:
    Backend& backend_;
    std::uint64_t saved_;
  };

  virtual ~Backend() = default;

  /// Whether the host can read and write this device's memory directly.
  virtual bool is_host() const = 0;
  /// False if kernels are known not to reach memory that the host program gives.
  virtual bool can_address(const void* /*data*/) { return true; }

  /// reserve(), commit() and release() take multiples of this as sizes and addresses.
  virtual std::size_t page_size() const = 0;
  /// Address space with no memory behind it, or null.
  virtual void* reserve(std::size_t bytes) = 0;
  /// Puts memory behind reserved space. False, with nothing changed, if the device has too little.
  virtual bool commit(void* start, std::size_t bytes) = 0;
  /// Gives back a whole reservation with its memory, once the work that uses it is done.
  virtual void release(void* start, std::size_t bytes) noexcept = 0;

  /// Does not wait for the device, but `from` may be reused as soon as it returns.
  virtual void upload(void* to, const void* from, std::size_t bytes) = 0;
  /// Waits for the result.
  virtual void download(void* to, const void* from, std::size_t bytes) = 0;
  /// Within the device. The ranges do not overlap.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  /// The same for `count` numbers in f32, which it rounds to a 16-bit type. Both are aligned to 16.
  virtual void copy_narrowed(void* to, DType dtype, const void* from, std::int64_t count) = 0;
  virtual void zero(void* to, std::size_t bytes) = 0;
  virtual void synchronize() = 0;
  /// Says that work in the queue will leave wrong values, so that every wait that ends from now on
  /// throws `reason`. It calls nothing of the driver's, and takes no lock. The first reason stays.
  virtual void spoil(const std::string& /*reason*/) {}
  /// Null if the device does all work before the call that gives it returns.
  virtual std::unique_ptr<Fence> make_fence() { return nullptr; }
  /// Calls a user's `work` with the device selected and no lock held, waits for what it left in the
  /// device's default queue, and selects the caller's device again.
  virtual void run_selected(const std::function<void()>& work) { work(); }
  /// Calls `dispose` with the device selected, once the work so far is done. For destructors.
  virtual void retire(const std::function<void()>& dispose) noexcept { dispose(); }
  /// How many of the host's threads it computes on, counting the caller's.
  virtual int threads() const { return 1; }
  /// For work in many small pieces: the same device as seen by one of its threads. Its kernels stay
  /// on the thread that runs them, and several threads may run one at once. Null if there is none.
  virtual Backend* one_thread() { return nullptr; }
  /// Calls work(thread) for each of threads(), side by side. It must not throw.
  virtual void on_each_thread(const std::function<void(int thread)>& work) { work(0); }
  /// From here on, this process computes on the callers' threads only.
  virtual void work_alone() {}

  /// Whether the device runs an optional primitive, or one in a 16-bit type, outside loops.
  virtual bool offers(const Primitive& /*primitive*/) { return false; }
  /// Whether it runs a program with reductions of that shape, and faster than the parts.
  virtual bool fuses(const RowShape& /*shape*/) { return false; }
  /// The product is worth padding, so that the lines of its matrices are multiples of this.
  virtual std::int64_t granule(const Product& /*product*/) { return 1; }
  /// Picks, tunes or compiles an implementation. What is costly to find is cached, within a bound.
  virtual std::unique_ptr<Kernel> prepare(const Primitive& primitive, const Scratch& scratch) = 0;
  /// A kernel for a whole loop, or null if the device has nothing better than stepwise_loop().
  virtual std::unique_ptr<Kernel> prepare_loop(const Loop& /*loop*/, const Scratch& /*scratch*/) {
    return nullptr;
  }
  /// How many of the chain's first statements it runs as one kernel, whichever values are kept.
  virtual std::size_t chain_length(const Chain& /*chain*/) { return 0; }
  /// For a chain of that length.
  virtual std::unique_ptr<Kernel> prepare_chain(const Chain& /*chain*/,
                                                const PrepareAlone& /*prepare_alone*/) {
    return nullptr;
  }
  /// The queue to which a user's kernel adds its work: a cudaStream_t, or null on a CPU. Ask within
  /// each run, since a capture may have one of its own.
  virtual void* native_stream() { return nullptr; }
  /// Whether capture() can record.
  virtual bool can_capture() const { return false; }
  /// Records, without doing them, the Kernel::run calls that `work` makes. Each of those kernels
  /// has run before. Null if that fails.
  virtual std::unique_ptr<Replay> capture(const std::function<void()>& /*work*/) { return nullptr; }
  /// During capture(), starts a part of the recording that waits only for the listed earlier parts,
  /// which count from 0. Call it before all of a recording's kernels, or never.
  virtual void record_after(std::span<const std::size_t> /*parts*/) {}
  /// Null if work is done by the time that its call returns, so that the host's clock serves.
  virtual std::unique_ptr<Stopwatch> make_stopwatch() { return nullptr; }

  /// Does not allocate.
  virtual void update(const Update& update) = 0;
  virtual void sweep(const FlatSweep& sweep) = 0;
  virtual void fill_random(const RandomFill& fill, void* to) = 0;

 protected:
  virtual std::uint64_t enter() = 0;
  virtual void leave(std::uint64_t saved) noexcept = 0;
};

/// Runs a loop on any device, as one kernel for each statement and level.
std::unique_ptr<Kernel> stepwise_loop(Backend& backend, const Loop& loop, const Scratch& scratch);

/// Runs attention in f32 or f64 on any device, as products and softmaxes of tiles.
std::unique_ptr<Kernel> tiled_attention(Backend& backend, const Attention& attention,
                                        const Scratch& scratch);

struct BackendOptions {
  int threads = 1;  ///< on a CPU, counting the caller's
  bool tf32 = true;
  bool deterministic = false;
  bool may_start_threads = true;  ///< whether a GPU may compile in the background
  void* stream = nullptr;         ///< the host program's cudaStream_t
  Log log = {};
};

}  // namespace ebb::detail
