# The static library, what other builds find Ebb by, and the API reference.
prelink = [files('prelink.sh'), '@OUTPUT@', exports_map, find_program('objcopy'),
           compiler.cmd_array(), '--', wrap_new, '@INPUT@']
wants_static = get_option('default_library') == 'static'
ebb_static_library = static_library('ebb',
  custom_target(input: ebb_parts, output: 'ebb.o', command: prelink),
  dependencies: ebb_needs,
  build_by_default: not meson.is_subproject(),
  install: not meson.is_subproject())
ebb_static = declare_dependency(link_with: ebb_static_library, link_args: '-Wl,--gc-sections',
  dependencies: ebb_headers)
meson.override_dependency('ebb', wants_static ? ebb_static : ebb)

# The run path lets programs start from a prefix that the loader does not search.
import('pkgconfig').generate(ebb_library,
  description: 'A small deep-learning framework for C++ programs to embed',
  libraries_private: [ebb_needs, '-Wl,--gc-sections'],
  libraries: get_option('prefix') == '/usr' ? [] : '-Wl,-rpath,${libdir}')

libdir = get_option('prefix') / get_option('libdir')
foreach name : ['ebb-config', 'ebb-config-version']
  configure_file(input: name + '.cmake.in', output: name + '.cmake',
    configuration: {
      'VERSION': meson.project_version(),
      'MAJOR': version_numbers[0],
      'INCLUDE_FROM_LIB': fs.relative_to(get_option('prefix') / get_option('includedir'), libdir),
    },
    install_dir: get_option('libdir') / 'cmake/ebb')
endforeach

doxygen = find_program('doxygen', required: false)
if doxygen.found() and not meson.is_subproject()
  run_target('reference', command: [doxygen, files('Doxyfile')], env: {
    'EBB_SOURCE': meson.project_source_root(),
    'EBB_OUTPUT': meson.project_build_root(),
    'EBB_VERSION': meson.project_version(),
  })
endif
