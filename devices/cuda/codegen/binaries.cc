// Generated kernels as modules on one GPU.
#include <algorithm>

#include "devices/base/log.h"
#include "devices/cuda/codegen/generated_kernels.h"
#include "devices/cuda/codegen/kernel_source.h"
#include "devices/cuda/codegen/runtime_compiler.h"

namespace ebb::detail::gpu {
namespace {

/// Machine code or PTX, loaded on first use so that the compiling threads never touch the GPU.
class Module final : public Binary {
 public:
  Module(Stream& stream, std::string code) : stream_(stream), code_(std::move(code)) {}
  ~Module() override {
    if (module_ != nullptr) stream_.retire([this] { driver().unload_module(module_); });
  }

  CUfunction function(int shared_bytes) {
    if (tried_ || stream_.capturing()) return function_;
    tried_ = true;
    CUfunction function = nullptr;
    if (driver().load_module(&module_, code_.data()) != CUDA_SUCCESS) {
      module_ = nullptr;
    } else if (driver().get_function(&function, module_, entry_name) == CUDA_SUCCESS &&
               driver().set_function(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                     shared_bytes) == CUDA_SUCCESS) {
      function_ = function;
    }
    return function_;
  }

 private:
  Stream& stream_;
  std::string code_;
  bool tried_ = false;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
};

}  // namespace

CompileQueue make_compile_queue(Stream& stream, const BackendOptions& options) {
  const auto compile = [&stream, log = options.log,
                        cache = DiskCache(DiskCache::default_folder())](const std::string& source) {
    try {
      return std::make_shared<Module>(stream, compile_kernel(source, stream.architecture(), cache));
    } catch (const std::exception& error) {
      tell(log, LogLevel::warning, "gpu:{}: a slower kernel serves, since {}", stream.device(),
           error.what());
      throw;
    }
  };
  const unsigned threads = std::clamp(std::thread::hardware_concurrency() / 2, 1U, 4U);
  return {compile, options.may_start_threads ? threads : 0};
}

CUfunction function_of(CompileJob& job, int shared_bytes) {
  if (!job.done || !job.binary) return nullptr;
  return static_cast<Module&>(*job.binary).function(shared_bytes);
}

void launch_generated(Stream& stream, CUfunction function, unsigned blocks, dim3 block,
                      unsigned shared_bytes, std::vector<std::uint64_t>& words) {
  void* argument = words.data();
  CUlaunchAttribute early{};
  early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early.value.programmaticStreamSerializationAllowed = 1;
  CUlaunchConfig configuration{blocks,       1,      1, block.x, block.y, 1, shared_bytes,
                               stream.get(), &early, 0};
  if (stream.launches_early()) configuration.numAttrs = 1;
  check(driver().launch(&configuration, function, &argument, nullptr), "cuLaunchKernelEx");
}

bool is_loaded(Stream& stream, CompileJob& job, int shared_bytes) {
  const Stream::Lock lock(stream);
  return function_of(job, shared_bytes) != nullptr;
}

}  // namespace ebb::detail::gpu
