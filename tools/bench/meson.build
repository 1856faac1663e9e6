owns_malloc = ('-fsanitize' not in ' '.join(get_option('cpp_args'))
               and get_option('b_sanitize') == 'none' and compiler.has_function('__libc_malloc'))
bench_parts = static_library('bench_parts', 'networks.cc', 'timing.cc', dependencies: [ebb, fmt])
executable('ebb-bench', 'common_models.cc', 'later_models.cc', 'main.cc', 'measure.cc',
  'per_sample.cc', 'replicas.cc', 'transformers.cc', 'workloads.cc',
  owns_malloc ? 'heap_count.cc' : 'no_heap_count.cc',
  link_with: bench_parts, dependencies: [ebb, cli11, fmt])
executable('ebb-sweep', 'sweep.cc', 'sweep_rows.cc', link_with: bench_parts,
  dependencies: [ebb, cli11, fmt], override_options: ['optimization=1'])
executable('ebb-checkpoint-bench', 'checkpoint.cc', dependencies: [ebb, fmt])
executable('ebb-footprint', 'footprint.cc', dependencies: ebb)
executable('ebb-batching-search', 'batching_search.cc', link_with: bench_parts,
  dependencies: [ebb, cli11, fmt], override_options: ['optimization=1'])

if ebb_pretrained.found()
  executable('ebb-bench-pretrained', 'pretrained.cc', dependencies: [ebb_pretrained, fmt])
endif
if ebb_pretrained.found() and ebb_onnx.found()
  executable('ebb-bench-inference', 'inference.cc', link_with: bench_parts,
    dependencies: [ebb_onnx, ebb_pretrained, cli11, fmt], override_options: ['optimization=1'])
endif
