fs = import('fs')

# NVRTC gets these from memory. None may include a header that is not among them.
header_names = []
header_texts = []
foreach header : [
  'base/half.h',
  'base/host_device.h',
  'base/philox.h',
  'base/scalar_types.h',
  'cuda/codegen/chain.cuh',
  'cuda/codegen/loop.cuh',
  'cuda/codegen/narrow_chain.cuh',
  'cuda/codegen/row_walk.cuh',
  'cuda/codegen/token_chain.cuh',
  'cuda/codegen/wide_chain.cuh',
  'cuda/codegen/wide_tile.h',
  'cuda/kernels/block_reduction.cuh',
  'cuda/kernels/coded.cuh',
  'cuda/kernels/scalar.cuh',
  'cuda/kernels/tensor_cores.cuh',
  'primitives/coding.h',
  'primitives/opcodes.h',
]
  header_names += f'"devices/@header@"'
  header_texts += 'R"text(' + fs.read('..' / header) + ')text"'
endforeach
configure_file(input: 'kernel_headers.h.in', output: 'kernel_headers.h',
  configuration: {'NAMES': ', '.join(header_names), 'TEXTS': ', '.join(header_texts)})

# The logic that needs no CUDA header, so that it is built and tested everywhere.
cuda_logic = static_library('ebb_cuda_logic',
  'codegen/chain_writer.cc',
  'codegen/kernel_source.cc',
  'codegen/loop_source.cc',
  'codegen/narrow_chain.cc',
  'codegen/row_layout.cc',
  'codegen/row_source.cc',
  'codegen/token_chain.cc',
  'codegen/wide_chain.cc',
  'runtime/geometry.cc',
  dependencies: devices,
  gnu_symbol_visibility: 'hidden',
  build_by_default: false,
  pic: true)

cuda_modules = []

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
if not nvcc.found()
  subdir_done()
endif

# cuDNN may lie in the toolkit or with the system's libraries.
toolkit = fs.parent(fs.parent(nvcc.full_path()))
if not fs.exists(toolkit / 'include/cuda.h')
  toolkit = '/usr/local/cuda'
endif
toolkit_libraries = toolkit / 'lib64'
toolkit_headers = declare_dependency(compile_args: ['-isystem' + toolkit / 'include'])

nvidia = {}
nvidia_libraries = []
foreach name, header : {
  'cublasLt': 'cublasLt.h',
  'cudart_static': 'cuda_runtime_api.h',
  'cudnn': 'cudnn_graph.h',  # from cuDNN 9
  'curand': 'curand.h',
  'nvrtc': 'nvrtc.h',
}
  nvidia += {name: compiler.find_library(name, dirs: toolkit_libraries, has_headers: header,
    header_dependencies: toolkit_headers, required: get_option('cuda'))}
  if not nvidia[name].found()
    subdir_done()
  endif
  nvidia_libraries += nvidia[name]
endforeach
# Their libraries are loaded by the first op that needs them.
foreach header : ['cufft.h', 'cusolverDn.h']
  if not compiler.has_header(header, dependencies: toolkit_headers, required: get_option('cuda'))
    subdir_done()
  endif
endforeach
# From CUDA 12.5.
if not compiler.has_header_symbol('cuda_runtime_api.h', 'cudaGetDriverEntryPointByVersion',
    dependencies: toolkit_headers, required: get_option('cuda'))
  subdir_done()
endif

# Machine code for each architecture, and PTX of the oldest for every other GPU since.
nvcc_arguments = ['-std=c++20', '-O3', '-Xcompiler=-fPIC,-fvisibility=hidden,-Wall',
  '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'devices/include']
oldest = 0
foreach architecture : get_option('gpu_architectures')
  nvcc_arguments += f'-gencode=arch=compute_@architecture@,code=sm_@architecture@'
  if oldest == 0 or architecture.to_int() < oldest
    oldest = architecture.to_int()
  endif
endforeach
nvcc_arguments += f'-gencode=arch=compute_@oldest@,code=compute_@oldest@'
if get_option('werror')
  nvcc_arguments += '-Werror=all-warnings'
endif

# nvcc runs as a plain command, so it need not be on the PATH, and options meant for the C++
# compiler (sanitizers, clang's flags) do not reach it.
kernel_objects = []
foreach source : [
  'codegen/interpreter.cu',
  'kernels/casts.cu',
  'kernels/coded.cu',
  'kernels/depthwise.cu',
  'kernels/direct_convolution.cu',
  'kernels/elimination.cu',
  'kernels/finding.cu',
  'kernels/indexing.cu',
  'kernels/partial_sums.cu',
  'kernels/pooling.cu',
  'kernels/ragged.cu',
  'kernels/random.cu',
  'kernels/reduction.cu',
  'kernels/scan.cu',
  'kernels/short_attention.cu',
  'kernels/small_product.cu',
  'kernels/softmax.cu',
  'kernels/sort.cu',
  'kernels/stored_attention.cu',
  'kernels/sweep.cu',
  'kernels/update.cu',
]
  name = fs.stem(source)
  kernel_objects += custom_target(input: source, output: name + '.cu.o',
    depfile: name + '.cu.d',
    # The interpreter must round as the kernels from runtime_compiler.cc do.
    command: [nvcc, nvcc_arguments, name == 'interpreter' ? '--fmad=false' : [],
              '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
endforeach

# Apart from the module, because it can be tested with no GPU.
cuda_compiler = static_library('ebb_cuda_compiler', 'codegen/runtime_compiler.cc',
  dependencies: [devices, toolkit_headers, nvidia['nvrtc']],
  gnu_symbol_visibility: 'hidden',
  pic: true)

cuda_compiler_alone = [declare_dependency(
  objects: cuda_compiler.extract_all_objects(recursive: false), dependencies: nvidia['nvrtc'])]

cuda_modules += shared_module('ebb-cuda',
  'codegen/binaries.cc',
  'codegen/chains.cc',
  'codegen/fused_programs.cc',
  'codegen/loops.cc',
  'cublas/products.cc',
  'cuda_backend.cc',
  'cudnn/attention_graph.cc',
  'cudnn/engines.cc',
  'cudnn/operations.cc',
  'cudnn/poolings.cc',
  'cufft/transforms.cc',
  'cusolver/solvers.cc',
  'runtime/driver.cc',
  'runtime/stream.cc',
  'survey.cc',
  'tuning/tuning.cc',
  kernel_objects,
  cpp_args: '-DEBB_ARCHITECTURES=' + ','.join(get_option('gpu_architectures')),
  link_with: [cuda_compiler, cuda_logic],
  link_args: '-Wl,--exclude-libs,ALL',
  dependencies: [devices, toolkit_headers, nvidia_libraries, dependency('dl'),
                 compiler.find_library('rt', required: false)],
  gnu_symbol_visibility: 'hidden',
  install: true,
  build_rpath: toolkit_libraries,
  install_rpath: toolkit_libraries)
