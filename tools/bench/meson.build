owns_malloc = ('-fsanitize' not in ' '.join(get_option('cpp_args'))
               and get_option('b_sanitize') == 'none' and compiler.has_function('__libc_malloc'))
executable('ebb-bench', 'common_models.cc', 'main.cc', 'measure.cc', 'networks.cc',
  'per_sample.cc', 'replicas.cc', 'transformers.cc', 'workloads.cc',
  owns_malloc ? 'heap_count.cc' : 'no_heap_count.cc',
  dependencies: [ebb, cli11, fmt])
executable('ebb-checkpoint-bench', 'checkpoint.cc', dependencies: [ebb, fmt])
executable('ebb-footprint', 'footprint.cc', dependencies: ebb)
