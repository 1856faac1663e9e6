test('layers', executable('layers_test',
  'attention_forms.cc',
  'bad_pixels.cc',
  'batch_norm.cc',
  'coded_weights.cc',
  'crf.cc',
  'factored_softmax.cc',
  'generation.cc',
  'large_attention.cc',
  'lora.cc',
  'mixed_precision.cc',
  'networks.cc',
  'offered_primitives.cc',
  'recompute.cc',
  'recurrent_dropout.cc',
  'recurrent_results.cc',
  'recurrent_states.cc',
  'tree_lstm.cc',
  dependencies: [library_test, threads],
  override_options: ['optimization=0']), timeout: 600)

# It holds the CUDA module's logic, which must share one copy of the library's code with the rest.
has_nvrtc = cuda_modules.length() > 0
test('chains', executable('chains_test', 'chains.cc',
  objects: cuda_logic.extract_all_objects(recursive: false),
  cpp_args: has_nvrtc ? ['-DHAS_NVRTC'] : [],
  dependencies: [library_test] + (has_nvrtc ? cuda_compiler_alone : []),
  override_options: ['optimization=1']), timeout: 600)
