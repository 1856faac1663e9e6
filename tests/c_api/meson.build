test('c api', executable('c_api_test', 'dlpack.cc', 'errors.cc',
  ebb_onnx.found() ? 'onnx.cc' : 'no_onnx.cc',
  include_directories: root_include,
  dependencies: [ebb_c, ebb_onnx, ebb, test_main, threads],
  override_options: ['optimization=0']), timeout: 120)

if is_variable('c_example')
  test('c example', c_example, depends: cuda_modules, timeout: 120)
endif

# Python cannot load a library that was built with a sanitizer, or for another machine.
if not sanitized and not meson.is_cross_build()
  test('c table', find_program('table.py'), args: [ebb_c_library, c_functions_header])
  test('c with numpy', find_program('with_numpy.py'), args: [ebb_c_library, c_functions_header],
    timeout: 120)
  test('c with torch', find_program('with_torch.py'), args: [ebb_c_library, c_functions_header],
    depends: cuda_modules, timeout: 120)
endif
