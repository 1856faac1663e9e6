devices_include = include_directories('include')
install_subdir('include/ebb', install_dir: get_option('includedir'))

# cpu/ sets cpu_sources and cpu_libraries.
subdir('cpu')

devices_sources = files(
  'arena.cc',
  'block_heap.cc',
  'buffer.cc',
  'collectives/team.cc',
  'collectives/transport.cc',
  'context.cc',
  'cuda/requirements.cc',
  'device.cc',
  'device_choice.cc',
  'distribution.cc',
  'dtype.cc',
  'failed_new.cc',
  'flags.cc',
  'forks.cc',
  'host.cc',
  'loop.cc',
  'memory_pool.cc',
  'modules.cc',
  'pool_sizes.cc',
  'recycler.cc',
  'reservation.cc',
  'shape.cc',
  'sharded_storage.cc',
  'sharded_vector.cc',
  'stack.cc',
  'stepwise_loop.cc',
  'timeline.cc',
  'update_rule.cc',
  'version.cc',
)

# NVTX is only a header, and does nothing unless a tool has attached itself to the process.
nvtx = declare_dependency(compile_args: '-idirafter/usr/local/cuda/include')
has_nvtx = compiler.has_header('nvtx3/nvToolsExt.h', dependencies: nvtx)
devices_sources += files(has_nvtx ? 'named_range_nvtx.cc' : 'named_range_none.cc')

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

# collectives/ likewise sets mpi_modules and nccl_modules.
subdir('collectives')
