test_main = declare_dependency(
  link_with: static_library('test_main', 'main.cc', dependencies: doctest),
  dependencies: doctest)

# The verifier checks every plan that a test makes, in a release build too.
test_environment = {'EBB_VERIFY': '1'}
# A test that links the static library has no libebb.so to find the modules by. Kernels that tests
# compile stay in the build tree.
test_environment += {'EBB_SPECTRAL_MODULE': spectral_module.full_path()}
if cuda_modules.length() > 0
  test_environment += {
    'EBB_CUDA_MODULE': cuda_modules[0].full_path(),
    'EBB_CACHE_DIR': meson.current_build_dir() / 'cache',
  }
endif
add_test_setup('verified', is_default: true, env: test_environment)

subdir('devices')

# The other tests use a shared library, as programs do, but one that exports its private code too.
library_test = declare_dependency(dependencies: [ebb_internal, fmt, test_main])

subdir('framework')
subdir('nodes')
if ebb_c.found()
  subdir('c_api')
endif
subdir('packaging')
subdir('stress')
subdir('manual')

# tools/fuzz builds and runs it. It is listed here so that clang-tidy knows how it compiles.
static_library('fuzz_readers', 'fuzz/checkpoints.cc', 'fuzz/options.cc', 'fuzz/readers.cc',
  dependencies: library_test,
  build_by_default: false)
