# The plainest set comes first, since the linker keeps the first copy of an inline function of std.
spectral_libraries = []
spectral_sets = ''
foreach set_name, set : instruction_sets
  name = 'spectral_' + set_name
  spectral_libraries = [static_library('ebb_' + name,
    'decompositions.cc', 'fourier.cc', 'secular_equation.cc', '../simd/block_copy.cc',
    cpp_args: set.get('flags', []) + kernel_flags +
              ['-fno-strict-aliasing', '-DEBB_ISA=' + name, '-DEigen=ebb_eigen_' + name],
    override_options: [sanitized ? 'optimization=1' : 'optimization=2'],
    include_directories: [root_include, devices_include],
    dependencies: eigen,
    gnu_symbol_visibility: 'hidden',
    pic: true)] + spectral_libraries
  spectral_sets += 'SET(@0@)'.format(set_name)
endforeach

spectral_module = shared_module('ebb-spectral', 'module.cc',
  cpp_args: '-DEBB_SETS=' + spectral_sets,
  link_whole: spectral_libraries,
  link_args: compiler.get_supported_link_arguments('-Wl,-Bsymbolic-functions', '-Wl,--gc-sections'),
  include_directories: [root_include, devices_include],
  gnu_symbol_visibility: 'hidden',
  install: true)
