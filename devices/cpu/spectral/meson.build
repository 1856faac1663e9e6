# Eigen's decompositions are slow to compile, so there are two forms at most. The one for any
# processor comes first, since the linker keeps the first copy of an inline function of std.
spectral_forms = [['plain', []]]
if 'avx2' in instruction_sets and not sanitized
  spectral_forms += [['avx2', instruction_sets['avx2']['flags']]]
endif
spectral_libraries = []
foreach form : spectral_forms
  name = 'spectral_' + form[0]
  is_fallback = form[0] != spectral_forms[-1][0]
  spectral_libraries += static_library('ebb_' + name, 'decompositions.cc', 'fourier.cc',
    cpp_args: form[1] + kernel_flags + quiet_avx512 +
              ['-fno-strict-aliasing', '-DEBB_ISA=' + name, '-DEigen=ebb_eigen_' + name],
    override_options: ['debug=false', sanitized or is_fallback ? 'optimization=1' : 'optimization=2'],
    include_directories: [root_include, devices_include],
    dependencies: eigen,
    gnu_symbol_visibility: 'hidden',
    pic: true)
endforeach

spectral_module = shared_module('ebb-spectral', 'module.cc',
  link_whole: spectral_libraries,
  link_args: compiler.get_supported_link_arguments('-Wl,-Bsymbolic-functions', '-Wl,--gc-sections'),
  include_directories: [root_include, devices_include],
  gnu_symbol_visibility: 'hidden',
  install: true)
