devices_include = include_directories('include')
install_subdir('include/ebb', install_dir: get_option('includedir'))

# cpu/ sets cpu_sources and cpu_libraries.
subdir('cpu')

devices_sources = files(
  'base/convert.cc',
  'base/failed_new.cc',
  'base/forks.cc',
  'base/modules.cc',
  'base/recycler.cc',
  'base/shape.cc',
  'base/version.cc',
  'context/context.cc',
  'context/device_choice.cc',
  'context/flags.cc',
  'context/host.cc',
  'context/timeline.cc',
  'cuda/runtime/requirements.cc',
  'memory/arena.cc',
  'memory/block_heap.cc',
  'memory/buffer.cc',
  'memory/device.cc',
  'memory/memory_pool.cc',
  'memory/pool_sizes.cc',
  'memory/stack.cc',
  'primitives/loop.cc',
  'primitives/phases.cc',
  'primitives/stepwise_loop.cc',
  'primitives/tiled_attention.cc',
  'primitives/update_rule.cc',
  'sharding/collectives/background.cc',
  'sharding/collectives/queued.cc',
  'sharding/collectives/team.cc',
  'sharding/collectives/transport.cc',
  'sharding/distribution.cc',
  'sharding/sharded_vector.cc',
)

# NVTX is only a header, and does nothing unless a tool has attached itself to the process.
nvtx = declare_dependency(compile_args: '-idirafter/usr/local/cuda/include')
has_nvtx = compiler.has_header('nvtx3/nvToolsExt.h', dependencies: nvtx)

# For each link that joins the library's objects and nothing else; see failed_new.cc.
wrap_new = ['-Wl,--wrap=_Znwm,--wrap=_Znam,--wrap=_ZnwmSt11align_val_t']

devices_library = static_library('ebb_devices', devices_sources, cpu_sources,
  include_directories: [root_include, devices_include],
  link_whole: cpu_libraries,
  dependencies: [fmt, threads, dependency('dl'), nvtx],
  pic: true)

devices = declare_dependency(
  link_with: devices_library,
  include_directories: [root_include, devices_include],
  dependencies: [fmt, threads])

# cuda/ builds the module that is loaded on demand, and sets cuda_modules to it or to nothing.
subdir('cuda')

# sharding/collectives/ likewise sets mpi_modules and nccl_modules.
subdir('sharding/collectives')
