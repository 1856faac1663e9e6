files_sources = files(
  'atomic_file.cc',
  'byte_stream.cc',
  'conllu.cc',
  'fields.cc',
  'file_kind.cc',
  'idx.cc',
  'input_file.cc',
  'line_reader.cc',
  'safetensors.cc',
  'safetensors_header.cc',
  'trees.cc',
  'vocabulary.cc',
  'vocabulary_file.cc',
  'word_vectors.cc',
)

files_dependencies = [
  dependency('zlib', include_type: 'system'),
  dependency('nlohmann_json', include_type: 'system').partial_dependency(
    compile_args: true, includes: true),
]
