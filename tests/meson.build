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
