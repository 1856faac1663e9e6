files_tests = files(
  'atomic_file_test.cc',
  'byte_stream_test.cc',
  'conllu_test.cc',
  'idx_test.cc',
  'image_test.cc',
  'line_reader_test.cc',
  'loader_test.cc',
  'safetensors_test.cc',
  'trees_test.cc',
  'vocabulary_test.cc',
  'word_vectors_test.cc',
)
