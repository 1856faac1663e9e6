# These link what a program does, so they also show that the library needs only Ebb's public API.
test('pretrained', executable('pretrained_test', 'adapters.cc', 'manual.cc', 'models.cc',
  'published.cc', 'tokenizers.cc',
  cpp_args: '-DEBB_PRETRAINED_RESULTS="@0@"'.format(meson.current_source_dir()),
  include_directories: root_include,
  dependencies: [ebb_pretrained, nlohmann_json, test_main],
  override_options: ['optimization=0']), timeout: 600)

if cli11.found()
  test('ebb generate', find_program('generate_command.sh'), args: ebb_command, timeout: 120)
endif
if not sanitized
  test('pretrained exports', find_program('../../packaging/exports.py'),
    args: ebb_pretrained_library)
endif
