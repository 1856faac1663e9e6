primitives_tests = executable('primitives',
  'primitives_algebra.cc',
  'primitives_backend.cc',
  'primitives_elementwise.cc',
  'primitives_generation.cc',
  'primitives_interpreter.cc',
  'primitives_loops.cc',
  'primitives_products.cc',
  'primitives_rig.cc',
  'primitives_rows.cc',
  'primitives_sequential.cc',
  'primitives_sparse.cc',
  'primitives_values.cc',
  'primitives_windows.cc',
  dependencies: [devices, test_main],
  # The references are plain loops, too slow to run unoptimised.
  override_options: ['optimization=2'])

devices_tests = executable('devices',
  'arena.cc',
  'buffer.cc',
  'choice.cc',
  'context.cc',
  'pools.cc',
  'sharded_vector.cc',
  dependencies: [devices, test_main],
  override_options: ['optimization=1'])

test('primitives', primitives_tests, depends: spectral_module, timeout: 900)
test('devices', devices_tests, timeout: 300)

cuda_test_sources = files('cuda_backend.cc', 'cuda_logic.cc', 'cuda_requirements.cc',
                          'primitives_rig.cc', 'primitives_values.cc')
cuda_test_libraries = [cuda_logic]
if cuda_modules.length() > 0
  cuda_test_sources += files('cuda_compiler.cc')
  cuda_test_libraries += cuda_compiler
endif
cuda_tests = executable('cuda', cuda_test_sources,
  link_with: cuda_test_libraries,
  dependencies: [devices, test_main],
  override_options: ['optimization=1'])
stand_in_driver = shared_module('stand_in_driver', 'stand_in_driver.cc')
test('cuda', cuda_tests, depends: [cuda_modules, stand_in_driver], timeout: 300)

cpu_tests = executable('cpu',
  'cpu_convert.cc',
  'cpu_large_shapes.cc',
  'cpu_thread_pool.cc',
  'cpu_vector_math.cc',
  dependencies: [devices, test_main],
  override_options: ['optimization=2'])

test('cpu', cpu_tests, timeout: 300)
# Sanitizers add start-up code of their own.
if not sanitized
  test('cpu_symbols', find_program('cpu_symbols.sh'), args: cpu_libraries)
endif
