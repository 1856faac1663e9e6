project('ebb', 'cpp',
  version: '0.2.0',
  meson_version: '>=1.3',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2', 'b_ndebug=if-release',
    # Parsing headers is most of a file's cost, so each target is compiled as one file. CONTRIBUTING.md
    # has a build in which editing one file recompiles only that.
    'unity=on', 'unity_size=1000'])

compiler = meson.get_compiler('cpp')
# g++ takes the files of a unity build for headers, which it would not have local types in.
# With a section for each function, a static program links only those that it may call.
# g++ 13 takes any reference from a function that was passed a temporary to be dangling.
add_project_arguments(
  compiler.get_supported_arguments('-fno-semantic-interposition', '-Wno-subobject-linkage',
                                   '-Wno-dangling-reference', '-ffunction-sections', '-fdata-sections'),
  language: 'cpp')

version_numbers = meson.project_version().split('.')
assert(import('fs').read('devices/include/ebb/version.h').contains(
         'MAJOR @0@\n#define EBB_VERSION_MINOR @1@\n#define EBB_VERSION_PATCH @2@\n'.format(
           version_numbers[0], version_numbers[1], version_numbers[2])),
       'ebb/version.h must have the version of the project')

fmt = dependency('fmt', include_type: 'system')
threads = dependency('threads')

# For code that is not a kernel, which then is a fortieth smaller. Its loops stay aligned.
no_padding = compiler.get_supported_arguments('-fno-align-functions', '-fno-align-jumps')

# Private headers are included by their path from here, public ones as <ebb/name.h>.
root_include = include_directories('.')

subdir('devices')
subdir('framework')
subdir('nodes')

# Each source is compiled once, into one of these. The libraries export only the public API.
ebb_parts = [devices_library, framework_library, framework_extras_library, nodes_library,
             nodes_extras_library]
ebb_needs = [fmt, threads, dependency('dl'), files_dependencies]
ebb_headers = declare_dependency(
  include_directories: [devices_include, framework_include, nodes_include])
list_exports = [find_program('packaging/list_exports.py'), '@OUTPUT@', '@INPUT@']
exports_map = custom_target(input: ebb_parts, output: 'exports.map', command: list_exports)
symbolic = compiler.get_supported_link_arguments('-Wl,-Bsymbolic-functions', '-Wl,--gc-sections')
# Option structs grow from one minor version to the next, so the soname has both numbers.
soversion = '@0@.@1@'.format(version_numbers[0], version_numbers[1])

ebb_library = shared_library('ebb',
  link_whole: ebb_parts,
  dependencies: ebb_needs,
  link_args: [symbolic, wrap_new, '-Wl,--version-script=' + exports_map.full_path()],
  # Whoever builds the library gets the module that it loads.
  link_depends: [exports_map, spectral_module],
  version: meson.project_version(),
  soversion: soversion,
  install: true)
ebb = declare_dependency(link_with: ebb_library, dependencies: ebb_headers)

# For code that calls into ebb::detail: the tests, and the ebb command, which is installed.
ebb_internal = declare_dependency(
  link_with: shared_library('ebb-internal',
    link_whole: ebb_parts, dependencies: ebb_needs, link_args: [symbolic, wrap_new],
    link_depends: spectral_module, build_by_default: false),
  include_directories: root_include,
  dependencies: ebb_headers)
ebb_internal_static = declare_dependency(
  link_with: [nodes_extras_library, nodes_library, framework_extras_library, framework_library,
              devices_library],
  include_directories: root_include,
  dependencies: [ebb_headers, ebb_needs])

subdir('packaging')

subdir('nodes/onnx')
subdir('nodes/pretrained')
subdir('c_api')
subdir('tools/op_table')

# A project that has Ebb as a subproject gets its programs and tests only if it asks.
programs = get_option('programs').disable_auto_if(meson.is_subproject())
tests = get_option('tests').disable_auto_if(meson.is_subproject())

cli11 = dependency('CLI11', required: programs, include_type: 'system')
if cli11.found()
  subdir('examples')
  subdir('tools')
endif

# Debian 12's doctest has no pkg-config file, but it is only a header.
doctest = dependency('doctest', required: false, include_type: 'system', method: 'pkg-config')
if not doctest.found() and compiler.has_header('doctest/doctest.h', required: tests)
  doctest = declare_dependency()
endif
if doctest.found() and tests.allowed()
  subdir('tests')
endif
