test('training', executable('training_test',
  'initializers.cc',
  'model_files.cc',
  'optimizers.cc',
  'trajectories.cc',
  dependencies: library_test,
  override_options: ['optimization=0']), timeout: 300)
