project('ebb', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.10',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2', 'b_ndebug=if-release',
    # Parsing headers is most of a file's cost, so each target is compiled as one file. For quick
    # rebuilds while editing, set -Dunity=off.
    'unity=on', 'unity_size=1000'])

compiler = meson.get_compiler('cpp')
# g++ takes the files of a unity build for headers, which it would not have local types in.
# g++ 13 takes any reference from a function that was passed a temporary to be dangling.
add_project_arguments(
  compiler.get_supported_arguments('-fno-semantic-interposition', '-Wno-subobject-linkage',
                                   '-Wno-dangling-reference'),
  language: 'cpp')

fmt = dependency('fmt', include_type: 'system')
threads = dependency('threads')

# Private headers are included by their path from here, public ones as <ebb/name.h>.
root_include = include_directories('.')

subdir('devices')
subdir('framework')
subdir('nodes')

ebb_library = shared_library('ebb',
  link_whole: [devices_library, framework_library, parallel_library, nodes_library],
  dependencies: [fmt, threads, files_dependencies],
  link_args: compiler.get_supported_link_arguments('-Wl,-Bsymbolic-functions'),
  version: meson.project_version(),
  install: true)

ebb = declare_dependency(
  link_with: ebb_library,
  include_directories: [devices_include, framework_include, nodes_include])
meson.override_dependency('ebb', ebb)

# The run path lets programs start from a prefix that the loader does not search.
import('pkgconfig').generate(ebb_library,
  description: 'A small deep-learning framework for C++ programs to embed',
  libraries: '-Wl,-rpath,${libdir}')

subdir('tools/op_table')

cli11 = dependency('CLI11', required: get_option('programs'), include_type: 'system')
if cli11.found()
  subdir('examples')
  subdir('tools')
endif

# Debian 12's doctest has no pkg-config file, but it is only a header.
doctest = dependency('doctest', required: false, include_type: 'system', method: 'pkg-config')
if not doctest.found() and compiler.has_header('doctest/doctest.h', required: get_option('tests'))
  doctest = declare_dependency()
endif
if doctest.found() and get_option('tests').allowed()
  subdir('tests')
endif
