nodes_include = include_directories('include')
install_subdir('include/ebb', install_dir: get_option('includedir'))

nodes_library = static_library('ebb_nodes',
  'activations.cc',
  'arithmetic.cc',
  'axes.cc',
  'convolution.cc',
  'dropout.cc',
  'elementwise_op.cc',
  'indexing.cc',
  'joining.cc',
  'layers.cc',
  'losses.cc',
  'pooling.cc',
  'products.cc',
  'reductions.cc',
  'shaping.cc',
  'softmax.cc',
  'window.cc',
  include_directories: [root_include, devices_include, framework_include, nodes_include],
  dependencies: fmt,
  pic: true)
