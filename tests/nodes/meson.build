test('nodes', executable('nodes_test',
  'dropout.cc',
  'errors.cc',
  'op_batching.cc',
  'op_table.cc',
  'special_values.cc',
  'window_sweeps.cc',
  dependencies: [library_test, op_table],
  override_options: ['optimization=0']), timeout: 600)

subdir('checking')
subdir('layers')
