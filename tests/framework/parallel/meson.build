test('parallel', executable('parallel_test', 'failures.cc', 'full_sharding.cc', 'hogwild.cc',
  'mixed_training.cc', 'queued_collectives.cc', 'replicas.cc', 'resuming.cc', 'update_rules.cc',
  dependencies: [library_test, threads],
  override_options: ['optimization=0']), timeout: 600)

has_mpirun = mpi_modules.length() > 0 and find_program('mpirun', required: get_option('mpi')).found()
if has_mpirun
  ranks_test = executable('ranks_test', 'ranks.cc',
    dependencies: [library_test, mpi, threads],
    override_options: ['optimization=0'])
  foreach kind, modules : {'cpu': mpi_modules, 'gpu': cuda_modules, 'nccl': nccl_modules}
    if modules.length() > 0
      test('ranks on ' + kind, find_program('ranks.sh'), args: [ranks_test, kind],
        depends: [mpi_modules, modules], is_parallel: false, timeout: 600)
    endif
  endforeach
endif

if cli11.found()
  test('selftest', ebb_command, args: ['selftest', '--devices', 'cpu:0..2'], timeout: 120)
  foreach way : has_mpirun ? ['threads', 'mpirun'] : ['threads']
    test('data_parallel with ' + way, find_program('example.sh'), args: [data_parallel_example, way],
      depends: mpi_modules, is_parallel: false, timeout: 600)
  endforeach
endif

if cuda_modules.length() > 0
  thrust_object = custom_target(input: 'thrust_shards.cu', output: 'thrust_shards.cu.o',
    depfile: 'thrust_shards.cu.d',
    command: [nvcc, nvcc_arguments, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
  test('thrust', executable('thrust_shards', thrust_object,
    link_language: 'cpp',
    dependencies: [ebb, nvidia['cudart_static'], threads, dependency('dl'),
                   compiler.find_library('rt', required: false)]), depends: cuda_modules)
endif
