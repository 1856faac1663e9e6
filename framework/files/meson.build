files_sources = files(
  'array_files.cc',
  'atomic_file.cc',
  'byte_stream.cc',
  'conllu.cc',
  'csv.cc',
  'csv_header.cc',
  'csv_layout.cc',
  'csv_numbers.cc',
  'csv_records.cc',
  'dynet_text.cc',
  'fields.cc',
  'file_kind.cc',
  'host_array.cc',
  'idx.cc',
  'image_transforms.cc',
  'input_file.cc',
  'line_reader.cc',
  'npy.cc',
  'safetensors.cc',
  'safetensors_header.cc',
  'safetensors_set.cc',
  'side_by_side.cc',
  'orientation.cc',
  'read_file.cc',
  'read_lease.cc',
  'stored_type.cc',
  'trees.cc',
  'vocabulary.cc',
  'vocabulary_file.cc',
  'word_vectors.cc',
  'zip.cc',
)

files_dependencies = [
  dependency('zlib', include_type: 'system'),
  dependency('nlohmann_json', include_type: 'system').partial_dependency(
    compile_args: true, includes: true),
]

libdeflate = dependency('libdeflate', required: false, include_type: 'system', method: 'pkg-config')
files_sources += files(libdeflate.found() ? 'crc_libdeflate.cc' : 'crc_zlib.cc')
files_dependencies += [libdeflate]

png = dependency('libpng', required: get_option('images'), include_type: 'system')
jpeg = dependency('libjpeg', required: get_option('images'), include_type: 'system')
if png.found() and jpeg.found()
  files_sources += files('image_files.cc')
  files_dependencies += [png, jpeg]
else
  files_sources += files('no_image_files.cc')
endif
