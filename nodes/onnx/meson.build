# Import and export are a library of their own, so that only its users need protobuf.
ebb_onnx = dependency('', required: false)
protobuf = dependency('protobuf', required: get_option('onnx'), include_type: 'system')
onnx_proto = compiler.find_library('onnx_proto', has_headers: 'onnx/onnx_pb.h',
  header_args: '-DONNX_ML=1', required: get_option('onnx'))
if not protobuf.found() or not onnx_proto.found()
  subdir_done()
endif

onnx_include = include_directories('include')
install_headers('include/ebb/onnx.h', subdir: 'ebb')

# This code only records, so more optimisation would only make it slower to build.
onnx_options = []
if sanitized
  onnx_options = ['optimization=0']
elif get_option('optimization') == '3'
  onnx_options = ['optimization=1']
endif

onnx_parts = static_library('ebb_onnx',
  'activation_operators.cc',
  'arithmetic_operators.cc',
  'array.cc',
  'attention_operators.cc',
  'box_operators.cc',
  'call.cc',
  'export/builder.cc',
  'export/export.cc',
  'export/formulas.cc',
  'export/layer_rules.cc',
  'export/probes.cc',
  'export/rules.cc',
  'export/sequences.cc',
  'export/translation.cc',
  'export/writer.cc',
  'file.cc',
  'function.cc',
  'index_operators.cc',
  'model_folder.cc',
  'norm_operators.cc',
  'parse.cc',
  'places.cc',
  'product_operators.cc',
  'pytorch_notes.cc',
  'quantization_operators.cc',
  'random_operators.cc',
  'recurrent_operators.cc',
  'reduction_operators.cc',
  'resize_operators.cc',
  'shape_operators.cc',
  'supplied_operators.cc',
  'ties.cc',
  'weights.cc',
  'window_operators.cc',
  cpp_args: ['-DONNX_ML=1', '-DONNX_NAMESPACE=onnx'],
  include_directories: [root_include, onnx_include],
  dependencies: [ebb_headers, fmt, onnx_proto, protobuf],
  override_options: onnx_options,
  pic: true)
# For the ebb command, which brings its own copy of Ebb.
ebb_onnx_static = declare_dependency(link_with: onnx_parts, include_directories: onnx_include)

onnx_exports = custom_target(input: onnx_parts, output: 'exports.map', command: list_exports)
ebb_onnx_library = shared_library('ebb-onnx',
  link_whole: onnx_parts,
  dependencies: [ebb, fmt, onnx_proto, protobuf],
  link_args: [symbolic, '-Wl,--version-script=' + onnx_exports.full_path()],
  link_depends: onnx_exports,
  version: meson.project_version(),
  soversion: soversion,
  install: true,
  install_rpath: '$ORIGIN')

ebb_onnx = declare_dependency(
  link_with: ebb_onnx_library,
  include_directories: onnx_include,
  dependencies: ebb)
meson.override_dependency('ebb-onnx', ebb_onnx)

import('pkgconfig').generate(ebb_onnx_library,
  description: 'ONNX models as functions of Ebb\'s expressions',
  requires: 'ebb')
