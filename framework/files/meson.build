files_dependencies = [
  dependency('zlib', include_type: 'system'),
  dependency('nlohmann_json', include_type: 'system').partial_dependency(
    compile_args: true, includes: true),
]

libdeflate = dependency('libdeflate', required: false, include_type: 'system', method: 'pkg-config')
files_sources = files(libdeflate.found() ? 'crc_libdeflate.cc' : 'crc_zlib.cc')
files_dependencies += [libdeflate]

png = dependency('libpng', required: get_option('images'), include_type: 'system')
jpeg = dependency('libjpeg', required: get_option('images'), include_type: 'system')
if png.found() and jpeg.found()
  files_sources += files('../data/image_files.cc')
  files_dependencies += [png, jpeg]
else
  files_sources += files('../data/no_image_files.cc')
endif
