# Eigen's decompositions are slow to compile, so there are two forms at most. The one for any
# processor comes first, since the linker keeps the first copy of an inline function of std.
spectral_forms = [['plain', []]]
if 'avx2' in instruction_sets and not sanitized
  spectral_forms += [['avx2', instruction_sets['avx2']['flags']]]
endif
spectral_libraries = []
foreach form : spectral_forms
  name = 'spectral_' + form[0]
  # Only a processor without AVX2 runs a form that is not the last.
  is_plainest = sanitized or form[0] != spectral_forms[-1][0]
  # Eigen 3.4.0 leaves it to the compiler to vectorize plane rotations, which are most of eigh.
  vectors = (is_plainest ? ['-DEIGEN_DONT_VECTORIZE']
                         : compiler.get_supported_arguments('-fvect-cost-model=dynamic'))
  spectral_libraries += static_library('ebb_' + name, 'decompositions.cc', 'fourier.cc',
    cpp_args: form[1] + kernel_flags + quiet_avx512 + vectors +
              ['-fno-strict-aliasing', '-DEBB_ISA=' + name, '-DEigen=ebb_eigen_' + name],
    override_options: ['debug=false', is_plainest ? 'optimization=1' : 'optimization=2'],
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
