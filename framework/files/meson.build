files_sources = files(
  'atomic_file.cc',
  'byte_stream.cc',
  'file_kind.cc',
  'idx.cc',
  'input_file.cc',
  'safetensors.cc',
  'safetensors_header.cc',
)

files_dependencies = [
  dependency('zlib', include_type: 'system'),
  dependency('nlohmann_json', include_type: 'system').partial_dependency(
    compile_args: true, includes: true),
]
