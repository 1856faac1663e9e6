# A library of its own, so that only its users need PCRE2 and utf8proc.
ebb_pretrained = dependency('', required: false)
pcre2 = dependency('libpcre2-8', version: '>=10.40', required: get_option('pretrained'),
  include_type: 'system')
utf8proc = dependency('libutf8proc', required: get_option('pretrained'), include_type: 'system')
if not pcre2.found() or not utf8proc.found()
  subdir_done()
endif

pretrained_include = include_directories('include')
install_headers('include/ebb/pretrained.h', 'include/ebb/tokenizer.h', subdir: 'ebb')

pretrained_parts = static_library('ebb_pretrained',
  'adapters.cc',
  'families/bert.cc',
  'families/gpt2.cc',
  'families/llama.cc',
  'families/network.cc',
  'families/vit.cc',
  'files/folder.cc',
  'files/settings.cc',
  'folders.cc',
  'running.cc',
  'text/added_tokens.cc',
  'text/decoders.cc',
  'text/frames.cc',
  'text/normalizers.cc',
  'text/pattern.cc',
  'text/splitters.cc',
  'text/stages.cc',
  'text/tokenizer.cc',
  'text/unicode.cc',
  'text/word_encoders.cc',
  include_directories: [root_include, pretrained_include],
  dependencies: [ebb_headers, fmt, nlohmann_json, pcre2, utf8proc],
  override_options: get_option('optimization') == '3' ? ['optimization=2'] : [],
  pic: true)
# For the ebb command, which brings its own copy of Ebb.
ebb_pretrained_static = declare_dependency(link_with: pretrained_parts,
  include_directories: pretrained_include)

pretrained_exports = custom_target(input: pretrained_parts, output: 'exports.map',
  command: list_exports)
ebb_pretrained_library = shared_library('ebb-pretrained',
  link_whole: pretrained_parts,
  dependencies: [ebb, fmt, pcre2, utf8proc],
  link_args: [symbolic, '-Wl,--version-script=' + pretrained_exports.full_path()],
  link_depends: pretrained_exports,
  version: meson.project_version(),
  soversion: soversion,
  install: true,
  install_rpath: '$ORIGIN')

ebb_pretrained = declare_dependency(
  link_with: ebb_pretrained_library,
  include_directories: pretrained_include,
  dependencies: ebb)
meson.override_dependency('ebb-pretrained', ebb_pretrained)

import('pkgconfig').generate(ebb_pretrained_library,
  description: 'Hugging Face\'s models and tokenizers for Ebb',
  requires: 'ebb')
