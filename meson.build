project('ebb', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.10',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2'])

compiler = meson.get_compiler('cpp')
add_project_arguments(compiler.get_supported_arguments('-fno-semantic-interposition'),
                      language: 'cpp')

fmt = dependency('fmt', include_type: 'system')
threads = dependency('threads')

# Private headers are included by their path from here, public ones as <ebb/name.h>.
root_include = include_directories('.')

subdir('devices')

doctest = dependency('doctest', required: get_option('tests'), include_type: 'system')
if doctest.found()
  subdir('tests')
endif
