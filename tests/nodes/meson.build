test('nodes', executable('nodes_test',
  'algebra.cc',
  'batched_rows.cc',
  'draws.cc',
  'dropout.cc',
  'errors.cc',
  'fourier.cc',
  'indices.cc',
  'integers.cc',
  'log_space.cc',
  'op_batching.cc',
  'op_table.cc',
  'parity.cc',
  'parity_rows.cc',
  'special_values.cc',
  'spellings.cc',
  'window_sweeps.cc',
  cpp_args: '-DEBB_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
  dependencies: [library_test, op_table],
  override_options: ['optimization=0']), timeout: 600)

subdir('checking')
test('manual', find_program('check_manual.py'))

subdir('layers')
if ebb_onnx.found()
  subdir('onnx')
endif
if ebb_pretrained.found()
  subdir('pretrained')
endif
