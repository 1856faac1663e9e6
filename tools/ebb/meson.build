ebb_command = executable('ebb', 'convert.cc', 'devices.cc', 'gradcheck.cc', 'inspect.cc', 'main.cc',
  'selftest.cc',
  ebb_onnx.found() ? 'onnx.cc' : 'no_onnx.cc',
  ebb_pretrained.found() ? 'generate.cc' : 'no_generate.cc',
  cpp_args: '-DEBB_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [op_table, ebb_onnx.found() ? ebb_onnx_static : [],
                 ebb_pretrained.found() ? ebb_pretrained_static : [], ebb_internal_static, cli11],
  # The run paths lead to the modules.
  build_rpath: '$ORIGIN/../../devices/cuda:$ORIGIN/../../devices/cpu/spectral:' +
               '$ORIGIN/../../devices/sharding/collectives',
  install: true,
  install_rpath: '$ORIGIN' / import('fs').relative_to(
    get_option('prefix') / get_option('libdir'), get_option('prefix') / get_option('bindir')))
