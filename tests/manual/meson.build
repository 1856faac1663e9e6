# It links the library that users get, so it also shows that what they need is exported.
manual_code = custom_target(output: 'manual_code.cc', depfile: 'manual_code.d',
  command: [find_program('extract.py'), '@OUTPUT@', '@DEPFILE@'])
test('manual code', executable('manual_test', manual_code,
  cpp_args: compiler.get_supported_arguments('-Wno-unused-variable', '-Wno-unused-parameter',
                                             '-Wno-unused-but-set-variable', '-Wno-deprecated'),
  include_directories: root_include,
  dependencies: [ebb, test_main, threads, eigen],
  override_options: ['optimization=0']), depends: cuda_modules, timeout: 300)

test('manual links', find_program('links.py'))
test('manual performance', find_program('performance.py'))
