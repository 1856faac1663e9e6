test_main = declare_dependency(
  link_with: static_library('test_main', 'main.cc', dependencies: doctest),
  dependencies: doctest)

subdir('devices')

# The other tests use the shared library, as programs do, and may include private headers.
library_test = declare_dependency(
  include_directories: root_include,
  dependencies: [ebb, fmt, test_main])

subdir('framework')
subdir('nodes')

# tools/fuzz builds and runs it. It is listed here so that clang-tidy knows how it compiles.
static_library('fuzz_readers', 'fuzz/readers.cc',
  dependencies: library_test,
  build_by_default: false)
