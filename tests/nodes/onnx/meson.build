# These link what a program does, so they also show that the importer needs only Ebb's public API.
test('onnx', executable('onnx_test', 'exporting.cc', 'importing.cc', 'quantized.cc', 'random.cc',
  'references.cc', 'supplied.cc', 'ties.cc', 'weights.cc',
  cpp_args: '-DEBB_ONNX_REFERENCES="@0@"'.format(meson.current_source_dir()),
  include_directories: root_include,
  dependencies: [ebb_onnx, fmt, test_main],
  override_options: ['optimization=0']), timeout: 600)

if cli11.found()
  test('ebb run', find_program('run_command.sh'), args: ebb_command, timeout: 120)
endif
if not sanitized
  test('onnx exports', find_program('../../packaging/exports.py'), args: ebb_onnx_library)
endif

# tools/fuzz builds and runs it. It is listed here so that clang-tidy knows how it compiles.
static_library('fuzz_onnx', '../../fuzz/onnx.cc', dependencies: ebb_onnx, build_by_default: false)

# tools/release/onnx-runtime builds and runs it.
if cli11.found()
  executable('runtime_cases', 'runtime_cases.cc', '../../../examples/support/mnist.cc',
    include_directories: root_include, link_with: [example_support, treebank_support],
    dependencies: [ebb_onnx, fmt, op_table], override_options: ['optimization=0'],
    build_by_default: false)
endif
