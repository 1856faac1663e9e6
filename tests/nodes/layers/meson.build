test('layers', executable('layers_test',
  'crf.cc',
  'factored_softmax.cc',
  'recurrent_dropout.cc',
  'recurrent_results.cc',
  'recurrent_states.cc',
  'tree_lstm.cc',
  dependencies: library_test,
  override_options: ['optimization=0']), timeout: 600)
