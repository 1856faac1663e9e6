ebb_command = executable('ebb', 'convert.cc', 'devices.cc', 'gradcheck.cc', 'inspect.cc', 'main.cc',
  cpp_args: '-DEBB_VERSION="@0@"'.format(meson.project_version()),
  include_directories: root_include,
  dependencies: [ebb, cli11, fmt, op_table],
  install: true,
  install_rpath: '$ORIGIN' / import('fs').relative_to(
    get_option('prefix') / get_option('libdir'), get_option('prefix') / get_option('bindir')))
