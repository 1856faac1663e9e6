// Binds primitives to the kernels of the chosen instruction set.
#include "devices/cpu/cpu_backend.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <variant>

#include "devices/base/convert.h"
#include "devices/base/fail.h"
#include "devices/base/host_memory.h"
#include "devices/cpu/block_product.h"
#include "devices/cpu/float_mode.h"
#include "devices/cpu/routines.h"
#include "devices/cpu/thread_pool.h"
#include "devices/cpu/tile_program.h"

namespace ebb::detail {
namespace {

template <class Description>
class CpuKernel final : public Kernel {
 public:
  template <class Source>
  CpuKernel(const Source& source, const Routine<Description>& routine, ThreadPool& pool)
      : routine_(routine), pool_(pool), description_(source) {}

  void run(void* const* operands, void* workspace) override {
    WeightCache::Copy copy;
    if constexpr (std::is_constructible_v<WeightCache::Form, Description>) {
      if (cache_) copy = cache_->find(operands[1], description_, kept_bytes_);
    }
    routine_.run(description_, {operands, workspace, pool_, nullptr, copy.memory, copy.is_current});
  }
  std::size_t workspace_bytes() const override {
    return routine_.workspace_bytes ? routine_.workspace_bytes(description_, pool_.threads()) : 0;
  }
  void reuse_weight(std::size_t /*statement*/, WeightCache& cache) override {
    kept_bytes_ = routine_.kept_bytes ? routine_.kept_bytes(description_, pool_.threads()) : 0;
    if (kept_bytes_ > 0) cache_ = &cache;
  }

 private:
  Routine<Description> routine_;
  ThreadPool& pool_;
  Description description_;
  WeightCache* cache_ = nullptr;
  std::size_t kept_bytes_ = 0;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(const BackendOptions& options, const InstructionSet& set)
      : set_(set), routines_(*set.routines), pool_(options.threads) {
    if (pool_.threads() > 1) one_thread_ = std::make_unique<CpuBackend>(BackendOptions{}, set);
  }

  bool is_host() const override { return true; }

  std::size_t page_size() const override { return host_page_size(); }
  void* reserve(std::size_t bytes) override { return reserve_host_memory(bytes); }
  bool commit(void* start, std::size_t bytes) override { return commit_host_memory(start, bytes); }
  void release(void* start, std::size_t bytes) noexcept override {
    release_host_memory(start, bytes);
  }

  void upload(void* to, const void* from, std::size_t bytes) override { copy(to, from, bytes); }
  void download(void* to, const void* from, std::size_t bytes) override { copy(to, from, bytes); }
  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes != 0) std::memcpy(to, from, bytes);
  }
  void copy_narrowed(void* to, DType dtype, const void* from, std::int64_t count) override {
    convert(from, DType::f32, to, dtype, count);
  }
  void zero(void* to, std::size_t bytes) override {
    if (bytes != 0) std::memset(to, 0, bytes);
  }
  void synchronize() override {}
  int threads() const override { return pool_.threads(); }
  Backend* one_thread() override { return one_thread_ ? one_thread_.get() : this; }
  void on_each_thread(const std::function<void(int)>& work) override {
    pool_.run(pool_.threads(), work);
  }
  void work_alone() override { pool_.work_alone(); }

  bool offers(const Primitive& primitive) override {
    if (const auto* shape = std::get_if<Convolution>(&primitive)) {
      return shape->is_frozen && !is_low_precision(shape->dtype) &&
             routines_.find(*shape).kept_bytes(*shape, pool_.threads()) > 0;
    }
    if (const auto* reduction = std::get_if<Reduction>(&primitive)) {
      return (reduction->dtype == DType::i32 || reduction->dtype == DType::i64) &&
             !reduction->gives_position();
    }
    if (const auto* product = std::get_if<CodedProduct>(&primitive))
      return product->dtype == DType::f32 && product->row.bytes() % 4 == 0;
    if (const auto* product = std::get_if<Product>(&primitive)) return takes_pairs(*product);
    if (std::holds_alternative<ByteProduct>(primitive)) return true;
    const auto* attention = std::get_if<Attention>(&primitive);
    // Beyond this, a head's scores leave the cache.
    return attention && attention->samples > 0 && attention->longest <= 512 &&
           !is_low_precision(attention->dtype);
  }
  bool fuses(const RowShape& shape) override { return gains_from_phases(shape, pool_.threads()); }
  std::unique_ptr<Kernel> prepare(const Primitive& primitive, const Scratch& scratch) override {
    const auto* attention = std::get_if<Attention>(&primitive);
    if (attention && attention->samples == 0) return tiled_attention(*this, *attention, scratch);
    return std::visit([this](const auto& one) { return this->bind(one); }, primitive);
  }
  std::unique_ptr<Kernel> prepare_loop(const Loop& loop, const Scratch& /*scratch*/) override {
    for (const Loop::Statement& statement : loop.statements) {
      const auto* product = std::get_if<Product>(&statement);
      if (product && takes_pairs(*product)) return nullptr;
    }
    return make_cpu_loop(loop, routines_, pool_, alone_);
  }
  std::size_t chain_length(const Chain& chain) override {
    return BlockProduct::suits(chain, routines_, pool_.threads()) ? 2 : 0;
  }
  std::unique_ptr<Kernel> prepare_chain(const Chain& chain,
                                        const PrepareAlone& /*prepare_alone*/) override {
    Program program = std::get<Program>(chain.statements[1].primitive);
    program.row_axes = 1;
    return make_cpu_phases(program, routines_, pool_, alone_,
                           &std::get<Product>(chain.statements[0].primitive));
  }

  void update(const Update& update) override {
    const Use use(*this);
    routines_.of(update.dtype).update(update, pool_);
  }
  void sweep(const FlatSweep& sweep) override {
    const Use use(*this);
    routines_.of(sweep.dtype).sweep(sweep, pool_);
  }
  void fill_random(const RandomFill& fill, void* to) override {
    const Use use(*this);
    routines_.of(fill.dtype).fill_random(fill, to, pool_);
  }

 private:
  std::uint64_t enter() override { return enter_compute_mode(); }
  void leave(std::uint64_t saved) noexcept override { write_float_mode(saved); }

  std::unique_ptr<Kernel> bind(const auto& primitive) {
    return std::unique_ptr<Kernel>(new CpuKernel(primitive, routines_.find(primitive), pool_));
  }
  bool takes_pairs(const Product& product) const {
    return set_.pair_product && product.dtype == DType::bf16;
  }
  std::unique_ptr<Kernel> bind(const CodedProduct& product) {
    // With more rows, turning each weight into a float once costs less.
    const bool by_bytes = set_.byte_dots && has_scales(product.row.coding) && product.m <= 2;
    return std::make_unique<CpuKernel<CodedProduct>>(
        product, by_bytes ? set_.byte_dots->coded : routines_.find(product), pool_);
  }
  /// Asking affects the whole process, so it waits for a kernel that would gain.
  bool may_use_matrix_unit() {
    std::call_once(asked_,
                   [this] { is_granted_ = set_.matrix_unit && set_.matrix_unit->enable(); });
    return is_granted_;
  }
  std::unique_ptr<Kernel> bind(const ByteProduct& product) {
    return std::make_unique<CpuKernel<ByteProduct>>(product,
                                                    may_use_matrix_unit() ? set_.matrix_unit->bytes
                                                    : set_.byte_dots      ? set_.byte_dots->bytes
                                                                          : routines_.find(product),
                                                    pool_);
  }
  std::unique_ptr<Kernel> bind(const Product& product) {
    if (!takes_pairs(product))
      return std::make_unique<CpuKernel<Product>>(product, routines_.find(product), pool_);
    const bool is_thin =
        std::min(product.m, product.n) <= 2 || product.m * product.n * product.k < 1 << 12;
    return std::make_unique<CpuKernel<Product>>(
        product, !is_thin && may_use_matrix_unit() ? set_.matrix_unit->pairs : *set_.pair_product,
        pool_);
  }
  std::unique_ptr<Kernel> bind(const Reduction& reduction) {
    return std::make_unique<CpuKernel<Reduction>>(
        reduction,
        is_floating(reduction.dtype) ? routines_.find(reduction) : routines_.integer_reduction,
        pool_);
  }
  std::unique_ptr<Kernel> bind(const Decomposition& shape) {
    if (shape.kind != Decomposition::Kind::cholesky)
      return make_spectral_kernel(shape, set_, pool_);
    return std::make_unique<CpuKernel<Decomposition>>(shape, routines_.of(shape.dtype).cholesky,
                                                      pool_);
  }
  std::unique_ptr<Kernel> bind(const Fourier& shape) {
    return make_spectral_kernel(shape, set_, pool_);
  }
  std::unique_ptr<Kernel> bind(const Program& program) {
    if (program.row_axes > 0) return make_cpu_phases(program, routines_, pool_, alone_);
    return std::make_unique<CpuKernel<TileProgram>>(program, routines_.find(program), pool_);
  }

  InstructionSet set_;
  const Routines& routines_;
  ThreadPool pool_;
  ThreadPool alone_{1};
  std::once_flag asked_;
  bool is_granted_ = false;
  std::unique_ptr<CpuBackend> one_thread_;  ///< null if this is that
};

}  // namespace

const TypedRoutines& Routines::of(DType dtype) const {
  if (dtype == DType::f32) return f32;
  if (dtype == DType::f64) return f64;
  fail("cpu: cannot compute in {}; convert to f32 or f64 first", dtype);
}

Routine<TileProgram> Routines::find(const Program& program) const {
  if (program.compute == DType::i64) return integer_program;
  return std::get<Routine<TileProgram>>(of(program.compute).by_primitive);
}

std::vector<std::string> cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : built_instruction_sets()) {
    if (set.supported) names.emplace_back(set.name);
  }
  return names;
}

std::unique_ptr<Backend> make_cpu_backend(const BackendOptions& options,
                                          std::string_view instruction_set) {
  std::string built;
  for (const InstructionSet& set : built_instruction_sets()) {
    if (set.supported && (instruction_set.empty() || instruction_set == set.name)) {
      return std::make_unique<CpuBackend>(options, set);
    }
    built += fmt::format("{}{}{}", built.empty() ? "" : ", ", set.name,
                         set.supported ? "" : " (which this processor lacks)");
  }
  fail("cpu: cannot run {} kernels: this build has {}; see the build option instruction_sets",
       instruction_set.empty() ? "any" : instruction_set, built);
}

}  // namespace ebb::detail
