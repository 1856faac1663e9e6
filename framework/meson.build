framework_include = include_directories('include')
install_subdir('include/ebb', install_dir: get_option('includedir'))

# files/ sets files_sources and files_dependencies.
subdir('files')

framework_library = static_library('ebb_framework',
  'bindings.cc',
  'catalog.cc',
  'check_gradients.cc',
  'core_ops.cc',
  'differentiate.cc',
  'executor.cc',
  'graph.cc',
  'graph_memory.cc',
  'graph_record.cc',
  'graph_run.cc',
  'initializer.cc',
  'model.cc',
  'model_file.cc',
  'optimizer.cc',
  'plan_cache.cc',
  'planner/elide_copies.cc',
  'planner/fuse_maps.cc',
  'planner/lowering.cc',
  'planner/place.cc',
  'planner/plan.cc',
  'planner/program.cc',
  'planner/request.cc',
  'planner/to_elementwise.cc',
  'planner/view.cc',
  'tape.cc',
  'tensor.cc',
  files_sources,
  include_directories: [root_include, devices_include, framework_include],
  dependencies: [fmt, files_dependencies],
  pic: true)
