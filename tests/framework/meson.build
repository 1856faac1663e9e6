# files/ sets files_tests.
subdir('files')

test('files', executable('files_test', files_tests,
  cpp_args: '-DEBB_PYTORCH_FILES="@0@/files/pytorch/"'.format(meson.current_source_dir()),
  dependencies: [library_test, files_dependencies],
  override_options: ['optimization=0']), timeout: 300)

subdir('inspection')
subdir('training')
subdir('parallel')

test('random programs', executable('random_programs',
  'oracle.cc',
  'random_expressions.cc',
  'random_program.cc',
  dependencies: library_test,
  override_options: ['optimization=0']), timeout: 900)

test('passes', executable('passes_test',
  'passes/fusion.cc',
  'passes/loops.cc',
  'passes/memory.cc',
  'passes/reductions.cc',
  'passes/stages.cc',
  'passes/types.cc',
  'passes/verifier.cc',
  cpp_args: '-DSTAGES_PAGE="@0@"'.format(meson.project_source_root() / 'docs/stages.md'),
  dependencies: library_test,
  override_options: ['optimization=0']), timeout: 300)

test('graph', executable('graph_test',
  'backward.cc',
  'evaluation.cc',
  'executor.cc',
  'interface.cc',
  'large_values.cc',
  'memory.cc',
  'planner/passes.cc',
  'planner/view.cc',
  'reductions.cc',
  'threads.cc',
  dependencies: [library_test, threads],
  override_options: ['optimization=0']), timeout: 900)

# A sanitizer has a malloc of its own, and only glibc's can be called by another name.
counts_malloc = ('-fsanitize' not in ' '.join(get_option('cpp_args'))
                 and get_option('b_sanitize') == 'none'
                 and compiler.has_function('__libc_malloc'))
test('allocations', executable('allocations', 'allocations.cc',
  cpp_args: counts_malloc ? ['-DCOUNT_MALLOC'] : [],
  dependencies: [library_test, threads],
  override_options: ['optimization=0']), timeout: 300)

subdir('embedding')

test('batching', executable('batching_test',
  'batching/batches.cc',
  'batching/cells.cc',
  'batching/composites.cc',
  'batching/embeddings.cc',
  'batching/infinities.cc',
  'batching/plain_loops.cc',
  'batching/ragged.cc',
  'batching/ragged_steps.cc',
  'batching/random_body.cc',
  'batching/random_samples.cc',
  'batching/random_types.cc',
  'batching/recurrences.cc',
  'batching/samples.cc',
  dependencies: library_test,
  override_options: ['optimization=0']), timeout: 900)
