# Compiled once, for both the tests and `ebb gradcheck`.
op_table = declare_dependency(link_with: static_library('op_table',
  'check_row.cc',
  'elementwise_rows.cc',
  'product_rows.cc',
  'reduction_rows.cc',
  'reference.cc',
  'row.cc',
  'shaping_rows.cc',
  'table.cc',
  include_directories: root_include,
  dependencies: [ebb, fmt],
  build_by_default: false,
  override_options: ['optimization=0']))
