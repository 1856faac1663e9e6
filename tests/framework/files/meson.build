files_tests = files(
  'atomic_file_test.cc',
  'byte_stream_test.cc',
  'idx_test.cc',
  'safetensors_test.cc',
)
