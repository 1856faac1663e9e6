test('nodes', executable('nodes_test',
  'dropout.cc',
  'elementwise_rows.cc',
  'errors.cc',
  'op_table.cc',
  'product_rows.cc',
  'reduction_rows.cc',
  'reference.cc',
  'shaping_rows.cc',
  'special_values.cc',
  'window_sweeps.cc',
  dependencies: library_test,
  override_options: ['optimization=0']), timeout: 600)

subdir('layers')
