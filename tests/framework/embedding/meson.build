test('embedding', executable('embedding_test',
  'allocators.cc',
  'cuda_host.cc',
  'determinism.cc',
  'forking.cc',
  'host_state.cc',
  'lifetimes.cc',
  'publishing.cc',
  'traced_steps.cc',
  'wrapping.cc',
  dependencies: [library_test, threads, eigen, dependency('dl')],
  override_options: ['optimization=0']), timeout: 600)

# A sanitizer has its own malloc and locks, makes system calls, and keeps libraries loaded.
if counts_malloc
  test('real time', executable('real_time', 'real_time.cc',
    dependencies: [library_test, threads, dependency('dl')],
    export_dynamic: true,
    override_options: ['optimization=0']), timeout: 300)

  plugin = shared_module('plugin', 'plugin.cc',
    link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'plugin.map',
    link_depends: 'plugin.map',
    dependencies: ebb,
    override_options: ['optimization=0'])
  test('unloading', executable('unloading', 'unloading.cc',
      cpp_args: '-DPLUGIN="@0@"'.format(plugin.full_path()),
      dependencies: [test_main, threads, dependency('dl')],
      include_directories: root_include,
      override_options: ['optimization=0']),
    depends: plugin)
endif

if is_variable('embedded_example')
  test('embedded example', find_program('example.sh'), args: embedded_example, timeout: 120)
endif
