// Elementwise kernels: interpreted at first, and compiled once that is worth it.
#include "devices/cuda/fused_programs.h"

#include <array>

#include "devices/cuda/geometry.h"
#include "devices/cuda/kernels.h"
#include "devices/cuda/runtime_compiler.h"
#include "devices/fail.h"

namespace ebb::detail::gpu {
namespace {

/// From this many points, a program is compiled without waiting to see whether it runs again.
constexpr std::int64_t large_points = 1 << 18;

/// Machine code, loaded on first use so that the compiling thread never touches the GPU.
class Module final : public Binary {
 public:
  Module(Stream& stream, std::string cubin) : stream_(stream), cubin_(std::move(cubin)) {}
  ~Module() override {
    if (module_ != nullptr) stream_.retire([this] { driver().unload_module(module_); });
  }

  /// Null if the driver refuses the code, or if loading it now would disturb a capture.
  /// Needs the stream's lock.
  CUfunction function() {
    if (!tried_ && !stream_.capturing()) {
      tried_ = true;
      if (driver().load_module(&module_, cubin_.data()) != CUDA_SUCCESS) {
        module_ = nullptr;
      } else if (driver().get_function(&function_, module_, KernelSource::entry) != CUDA_SUCCESS) {
        function_ = nullptr;
      }
    }
    return function_;
  }

 private:
  Stream& stream_;
  std::string cubin_;
  bool tried_ = false;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
};

class FusedKernel final : public Kernel {
 public:
  FusedKernel(Stream& stream, CompileQueue& queue, const Elementwise& program)
      : stream_(stream),
        queue_(queue),
        program_(std::make_shared<Elementwise>(program)),
        operands_(program.inputs.size() + program.outputs.size()),
        large_(program.extents.size() >= large_points) {
    for (std::size_t index = 0; index < operands_; ++index) {
      masks_[index] = alignment_mask(program, index);
    }
    for (const bool aligned : {false, true}) {
      const auto& job = forms_[aligned].job = std::make_shared<CompileJob>();
      job->program = program_;
      job->aligned = aligned;
      job->lasting = large_;
    }
    if (large_) queue_.recall(*forms_[aligned_].job);
  }

  void run(void* const* operands, void* /*workspace*/) override {
    std::uintptr_t stray_bits = 0;
    for (std::size_t index = 0; index < operands_; ++index) {
      stray_bits |= reinterpret_cast<std::uintptr_t>(operands[index]) & masks_[index];
    }
    aligned_ = stray_bits == 0;
    Form& form = forms_[aligned_];
    if (large_ || has_run_) submit(form);
    has_run_ = true;

    CUfunction function = function_of(*form.job);
    if (function == nullptr) return interpret(stream_, *program_, operands);
    KernelSource& source = form.job->source;
    for (std::size_t index = 0; index < operands_; ++index) {
      source.words[index] = reinterpret_cast<std::uintptr_t>(operands[index]);
    }
    void* argument = source.words.data();
    check(driver().launch(function, divide_up(source.threads, KernelSource::block), 1, 1,
                          KernelSource::block, 1, 1, 0, stream_.get(), &argument, nullptr),
          "cuLaunchKernel");
  }

  /// Speaks for operands that are aligned as those of the last run were.
  bool settled() override {
    Form& form = forms_[aligned_];
    if (!form.submitted && !form.job->done && !queue_.recall(*form.job)) submit(form);
    if (!form.job->done) return false;
    const Stream::Lock lock(stream_);
    function_of(*form.job);  // A capture may come next, and cannot load it.
    return true;
  }

 private:
  struct Form {
    std::shared_ptr<CompileJob> job;
    bool submitted = false;
  };

  void submit(Form& form) {
    if (!form.submitted && !form.job->done) form.submitted = queue_.submit(form.job);
  }

  static CUfunction function_of(CompileJob& job) {
    return job.done && job.binary ? static_cast<Module&>(*job.binary).function() : nullptr;
  }

  Stream& stream_;
  CompileQueue& queue_;
  std::shared_ptr<const Elementwise> program_;
  std::size_t operands_;
  std::array<std::uint8_t, Elementwise::max_operands> masks_{};
  std::array<Form, 2> forms_;  ///< for operands that are not aligned, and that are
  bool large_, aligned_ = true, has_run_ = false;
};

}  // namespace

FusedPrograms::FusedPrograms(Stream& stream)
    : stream_(stream),
      queue_([&stream, cache = DiskCache(DiskCache::default_folder())](const std::string& source) {
        return std::make_shared<Module>(stream,
                                        compile_kernel(source, stream.architecture(), cache));
      }) {}

std::unique_ptr<Kernel> FusedPrograms::prepare(const Elementwise& program) {
  const std::size_t operands = program.inputs.size() + program.outputs.size();
  if (program.code.size() > Elementwise::max_instructions || operands > Elementwise::max_operands ||
      program.constants.size() > Elementwise::max_constants) {
    fail("a fused program of {} instructions, {} operands and {} constants is too large",
         program.code.size(), operands, program.constants.size());
  }
  queue_.trim();
  return std::make_unique<FusedKernel>(stream_, queue_, program);
}

}  // namespace ebb::detail::gpu
