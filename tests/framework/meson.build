# files/ sets files_tests.
subdir('files')

test('files', executable('files_test', files_tests,
  dependencies: [library_test, files_dependencies],
  override_options: ['optimization=0']), timeout: 300)

subdir('training')
