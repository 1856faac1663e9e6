test('training', executable('training_test',
  'assignment.cc',
  'checkpoints.cc',
  'initializers.cc',
  'lbfgs.cc',
  'model_files.cc',
  'optimizers.cc',
  'racing_writers.cc',
  'trajectories.cc',
  'update_rules.cc',
  cpp_args: '-DCHECKPOINT_VERSION_1="@0@"'.format(
    meson.current_source_dir() / 'checkpoint_v1.safetensors'),
  dependencies: [library_test, threads],
  override_options: ['optimization=0']), timeout: 300)

if cli11.found()
  test('interrupted example', find_program('interrupted_example.sh'), args: pinn_example,
    timeout: 300)
endif
