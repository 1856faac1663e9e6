test_main = declare_dependency(
  link_with: static_library('test_main', 'main.cc', dependencies: doctest),
  dependencies: doctest)

subdir('devices')
