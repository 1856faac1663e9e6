# g++ 12 takes the undefined vectors in its own AVX-512 intrinsics for uninitialised ones.
quiet_avx512 = compiler.get_supported_arguments('-Wno-maybe-uninitialized', '-Wno-uninitialized')

x86_has = '__builtin_cpu_supports("@0@")'
avx512_condition = []
foreach feature : ['avx512f', 'avx512dq', 'avx512bw', 'avx512vl', 'fma']
  avx512_condition += x86_has.format(feature)
endforeach

# Each set and each of its extensions has compiler flags, and a condition that the processor must meet.
known_sets = {
  'x86_64': {
    'avx512': {
      'flags': ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mfma'] + quiet_avx512,
      'if': ' && '.join(avx512_condition),
      'byte_dots': {'flags': ['-mavx512vnni'], 'if': x86_has.format('avx512vnni')},
      # It gains only on AMD's processors. Beside AMX, it serves the products that are too thin.
      'pair_product': {
        'flags': ['-mavx512bf16'],
        'if': x86_has.format('avx512bf16') + ' && (__builtin_cpu_is("amd") || has_amx())',
      },
      'matrix_unit': {'flags': ['-mavx512vnni'], 'if': 'has_amx()'},
    },
    'avx2': {'flags': ['-mavx2', '-mfma'], 'if': x86_has.format('avx2') + ' && ' + x86_has.format('fma')},
    'sse2': {},
  },
  'aarch64': {
    'neon': {
      # Ordering instructions before it allocates registers, g++ would spill a tile's sums.
      'flags': compiler.get_supported_arguments('-fno-schedule-insns'),
      'byte_dots': {'flags': ['-march=armv8.2-a+dotprod'], 'if': 'getauxval(AT_HWCAP) & HWCAP_ASIMDDP'},
      'pair_product': {'flags': ['-march=armv8.2-a+bf16'], 'if': 'getauxval(AT_HWCAP2) & HWCAP2_BF16'},
    },
  },
}
instruction_sets = {}
foreach name, details : known_sets.get(host_machine.cpu_family(), {})
  if name in get_option('instruction_sets')
    instruction_sets += {name: details}
  endif
endforeach
if instruction_sets.keys().length() == 0 or 'portable' in get_option('instruction_sets')
  instruction_sets += {'portable': {}}
endif

product_sources = files(
  'products/product.cc',
  'products/register_tile.cc',
  'products/skinny_product.cc',
  'simd/block_copy.cc',
)
kernel_sources = product_sources + files(
  'convolution/convolution.cc',
  'convolution/depthwise.cc',
  'convolution/direct_convolution.cc',
  'convolution/filter_gradient.cc',
  'convolution/pooling.cc',
  'convolution/shallow_input_gradient.cc',
  'convolution/winograd.cc',
  'kernels/elimination.cc',
  'kernels/indexing.cc',
  'kernels/integer_reduction.cc',
  'kernels/random.cc',
  'kernels/reduction.cc',
  'kernels/routine_table.cc',
  'kernels/segments.cc',
  'kernels/softmax.cc',
  'kernels/sweep.cc',
  'kernels/update.cc',
  'products/byte_product.cc',
  'products/coded_product.cc',
  'products/packed_product.cc',
  'products/ragged_product.cc',
  'products/stored_attention.cc',
  'programs/instructions.cc',
  'programs/tile_walk.cc',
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
# The members of InstructionSet that point to kernels: their type, sources and flags.
kernel_parts = {
  'routines': ['Routines', kernel_sources, []],
  'byte_dots': ['ByteDots', files('extensions/byte_dots.cc', 'products/byte_product.cc'), ['-DEBB_BYTE_DOTS']],
  'pair_product': ['Routine<Product>', product_sources + files('extensions/pair_product.cc'), ['-DEBB_PAIRS']],
  'matrix_unit': ['MatrixUnit', files('extensions/matrix_unit.cc', 'products/byte_product.cc'),
                  ['-DEBB_BYTE_DOTS', '-DEBB_MATRIX_UNIT']],
}
cpu_libraries = []
declarations = []
entries = []
foreach set_name, set : instruction_sets
  members = ['"@0@"'.format(set_name)]
  foreach member, part : kernel_parts
    if member != 'routines' and member not in set
      continue
    endif
    extension = set.get(member, {})
    name = member in set ? set_name + '_' + member : set_name
    # The linker keeps one copy of an inline function, whatever it was compiled for. So each library
    # has its own namespaces, and is optimised in every build so that no function of std is left outlined.
    cpu_libraries += static_library('ebb_' + name, part[1],
      cpp_args: set.get('flags', []) + extension.get('flags', []) + part[2] + kernel_flags +
                ['-DEBB_ISA=' + name, '-DEigen=ebb_eigen_' + name],
      override_options: [sanitized ? 'optimization=1' : 'optimization=2'],
      include_directories: [root_include, devices_include],
      dependencies: eigen,
      gnu_symbol_visibility: 'hidden',
      pic: true)
    declarations += 'namespace @0@ { extern const @1@ routines; }'.format(name, part[0])
    if member in set
      members += '@0@ ? &@1@::routines : nullptr'.format(extension['if'], name)
    else
      members += ['&@0@::routines'.format(name), set.get('if', 'true')]
    endif
  endforeach
  entries += '{' + ', '.join(members) + '}'
endforeach

# spectral/ builds a module that is loaded on demand, and sets spectral_module.
subdir('spectral')

cpu_sources = files(
  'cpu_backend.cc',
  'cpu_loop.cc',
  'cpu_phases.cc',
  'finding.cc',
  'scan.cc',
  'sort.cc',
  'spectral_kernels.cc',
  'thread_pool.cc',
  'tile_program.cc',
) + configure_file(
  input: 'instruction_sets.cc.in',
  output: 'instruction_sets.cc',
  configuration: {'DECLARATIONS': '\n'.join(declarations), 'ENTRIES': ',\n      '.join(entries)})
