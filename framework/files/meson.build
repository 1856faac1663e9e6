nlohmann_json = dependency('nlohmann_json', include_type: 'system').partial_dependency(
  compile_args: true, includes: true)
files_dependencies = [
  dependency('zlib', include_type: 'system'),
  dependency('libdeflate', include_type: 'system', method: 'pkg-config'),
  nlohmann_json,
]

# zip.cc loads libzip on demand, and so needs its header and its soname, but no link to it.
libzip = dependency('libzip', include_type: 'system', method: 'pkg-config')
libzip_dump = run_command('objdump', '-p', libzip.get_variable('libdir') / 'libzip.so', check: true)
files_libzip = declare_dependency(
  dependencies: libzip.partial_dependency(compile_args: true, includes: true),
  compile_args: '-DEBB_LIBZIP_SONAME="@0@"'.format(libzip_dump.stdout().split('SONAME')[1].split()[0]))

png = dependency('libpng', required: get_option('images'), include_type: 'system')
jpeg = dependency('libjpeg', required: get_option('images'), include_type: 'system')
if png.found() and jpeg.found()
  files_sources = files('../data/image_files.cc')
  files_dependencies += [png, jpeg]
else
  files_sources = files('../data/no_image_files.cc')
endif
