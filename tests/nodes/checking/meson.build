# A user's CUDA kernel, built as a user would: by nvcc, against the public headers alone.
user_cuda = declare_dependency(sources: 'no_cuda_kernel.cc')
if cuda_modules.length() > 0
  user_cuda = declare_dependency(
    sources: custom_target(input: 'cuda_kernel.cu', output: 'cuda_kernel.cu.o',
      depfile: 'cuda_kernel.cu.d',
      command: [nvcc, nvcc_arguments, '-I' + meson.project_source_root() / 'framework/include',
                '-I' + meson.project_source_root() / 'nodes/include',
                '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']),
    dependencies: [nvidia['cudart_static'], dependency('dl'), threads,
                   compiler.find_library('rt', required: false)])
endif

test('checking', executable('checking_test',
  'custom_ops.cc',
  'derivatives.cc',
  'gradient_check.cc',
  'gradient_scales.cc',
  'own_type.cc',
  'planted_bugs.cc',
  dependencies: [library_test, files_dependencies, user_cuda],
  override_options: ['optimization=0']), depends: cuda_modules, timeout: 600)

if cli11.found()
  test('custom_op example', custom_op_example, depends: cuda_modules, timeout: 120)
  test('gradcheck', find_program('gradcheck_command.sh'), args: ebb_command)
endif
