# Each is a module that is loaded on demand, so that libebb needs neither MPI nor NCCL.
mpi_modules = []
mpi = dependency('mpi', language: 'cpp', required: get_option('mpi'), include_type: 'system')
if mpi.found()
  mpi = declare_dependency(dependencies: mpi, compile_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'])
  mpi_modules += shared_module('ebb-mpi', 'mpi_module.cc',
    include_directories: [root_include, devices_include],
    dependencies: [mpi, threads],
    gnu_symbol_visibility: 'hidden',
    install: true)
endif

nccl_modules = []
if get_option('nccl').require(cuda_modules.length() > 0, error_message: 'NCCL needs CUDA').allowed()
  nccl = compiler.find_library('nccl', dirs: toolkit_libraries, has_headers: 'nccl.h',
    header_dependencies: toolkit_headers, required: get_option('nccl'))
  if nccl.found()
    nccl_modules += shared_module('ebb-nccl', 'nccl_module.cc',
      link_args: '-Wl,--exclude-libs,ALL',
      dependencies: [devices, toolkit_headers, nccl, nvidia['cudart_static'], dependency('dl'),
                     compiler.find_library('rt', required: false)],
      gnu_symbol_visibility: 'hidden',
      install: true,
      install_rpath: toolkit_libraries)
  endif
endif
