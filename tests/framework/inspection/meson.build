inspection_test = executable('inspection_test',
  'anomalies.cc',
  'curves.cc',
  'graphviz.cc',
  'print.cc',
  'profiler.cc',
  cpp_args: '-DNUMPY_PRINTS="@0@"'.format(meson.current_source_dir() / 'numpy_prints.txt'),
  dependencies: [library_test, files_dependencies, threads],
  override_options: ['optimization=0'])
test('inspection', inspection_test, timeout: 300)

if has_nvtx
  listener = shared_module('nvtx_listener', 'nvtx_listener.cc', dependencies: nvtx)
  test('nvtx', find_program('nvtx.sh'), args: [inspection_test, listener])
endif
