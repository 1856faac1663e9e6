# g++ 12 takes the undefined vectors in its own AVX-512 intrinsics for uninitialised ones.
quiet_avx512 = compiler.get_supported_arguments('-Wno-maybe-uninitialized', '-Wno-uninitialized')

# name: [compiler flags, what the processor must have]
x86_sets = {
  'avx512': [['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mfma'] + quiet_avx512,
             ['avx512f', 'avx512dq', 'avx512bw', 'avx512vl', 'fma']],
  'avx2': [['-mavx2', '-mfma'], ['avx2', 'fma']],
  'sse2': [[], []],
}
instruction_sets = {}
if host_machine.cpu_family() == 'x86_64'
  foreach name, details : x86_sets
    if name in get_option('instruction_sets')
      instruction_sets += {name: details}
    endif
  endforeach
endif
if instruction_sets.keys().length() == 0 or 'portable' in get_option('instruction_sets')
  instruction_sets += {'portable': [[], []]}
endif

kernel_sources = files(
  'convolution/convolution.cc',
  'convolution/depthwise.cc',
  'convolution/direct_convolution.cc',
  'convolution/filter_gradient.cc',
  'convolution/pooling.cc',
  'convolution/shallow_input_gradient.cc',
  'convolution/winograd.cc',
  'kernels/elimination.cc',
  'kernels/indexing.cc',
  'kernels/random.cc',
  'kernels/reduction.cc',
  'kernels/routine_table.cc',
  'kernels/segments.cc',
  'kernels/softmax.cc',
  'kernels/sweep.cc',
  'kernels/update.cc',
  'products/coded_product.cc',
  'products/packed_product.cc',
  'products/product.cc',
  'products/ragged_product.cc',
  'products/register_tile.cc',
  'products/skinny_product.cc',
  'products/stored_attention.cc',
  'programs/instructions.cc',
  'programs/tile_walk.cc',
  'simd/block_copy.cc',
  'simd/eigen_math.cc',
)

eigen = dependency('eigen3', version: '>=3.4', include_type: 'system')
kernel_flags = ['-DEIGEN_NO_DEBUG', '-U_GLIBCXX_ASSERTIONS']
sanitized = get_option('b_sanitize') not in ['none', '']
if sanitized
  # Unrolled loops, and checks that keep every temporary in memory, take minutes to compile.
  kernel_flags += ['-DEBB_UNROLL=', '-fno-sanitize-address-use-after-scope',
                   '-fno-sanitize=null,alignment,object-size,pointer-overflow,vptr']
endif
cpu_libraries = []
declarations = []
entries = []
foreach name, details : instruction_sets
  # The linker keeps one copy of an inline function, whatever it was compiled for. So each set has
  # its own namespaces, and is optimised in every build so that no function of std is left outlined.
  cpu_libraries += static_library('ebb_' + name, kernel_sources,
    cpp_args: details[0] + kernel_flags + ['-DEBB_ISA=' + name, '-DEigen=ebb_eigen_' + name],
    override_options: [sanitized ? 'optimization=1' : 'optimization=2'],
    include_directories: [root_include, devices_include],
    dependencies: eigen,
    gnu_symbol_visibility: 'hidden',
    pic: true)
  conditions = ['true']
  foreach feature : details[1]
    conditions += '__builtin_cpu_supports("@0@")'.format(feature)
  endforeach
  declarations += 'namespace @0@ { extern const Routines routines; }'.format(name)
  entries += '{"@0@", &@0@::routines, @1@}'.format(name, ' && '.join(conditions))
endforeach

cpu_sources = files(
  'cpu_backend.cc',
  'cpu_loop.cc',
  'cpu_phases.cc',
  'scan.cc',
  'sort.cc',
  'thread_pool.cc',
  'tile_program.cc',
) + configure_file(
  input: 'instruction_sets.cc.in',
  output: 'instruction_sets.cc',
  configuration: {'DECLARATIONS': '\n'.join(declarations), 'ENTRIES': ',\n      '.join(entries)})
