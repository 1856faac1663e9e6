example_support = static_library('example_support', 'support/flags.cc',
  'support/interruption.cc', 'support/loop.cc', 'support/progress.cc', 'support/setup.cc',
  dependencies: [ebb, cli11, fmt])

executable('xor', 'xor.cc', dependencies: ebb)
custom_op_example = executable('custom_op', 'custom_op.cc', dependencies: ebb)
pinn_example = executable('pinn', 'pinn.cc', link_with: example_support, dependencies: [ebb, fmt])
embedded_example = executable('embedded', 'embedded.cc', link_with: example_support,
  dependencies: [ebb, fmt, threads])
executable('gan', 'gan.cc', link_with: example_support, dependencies: [ebb, fmt])
executable('cnn', 'cnn.cc', 'support/mnist.cc', link_with: example_support, dependencies: [ebb, fmt])
executable('diffusion', 'diffusion.cc', 'support/mnist.cc', link_with: example_support,
  dependencies: [ebb, fmt])
data_parallel_example = executable('data_parallel', 'data_parallel.cc', 'support/mnist.cc',
  link_with: example_support, dependencies: [ebb, fmt])
executable('char_gpt', 'char_gpt.cc', link_with: example_support, dependencies: [ebb, fmt])
executable('resnet', 'resnet.cc', link_with: example_support, dependencies: [ebb, fmt])
executable('tabular', 'tabular.cc', 'support/features.cc', link_with: example_support,
  dependencies: [ebb, fmt])
executable('seq2seq', 'seq2seq.cc', link_with: example_support, dependencies: [ebb, fmt])

treebank_support = static_library('treebank_support', 'support/training.cc', 'support/treebanks.cc',
  link_with: example_support, dependencies: [ebb, fmt])
executable('parser', 'parser.cc', link_with: treebank_support, dependencies: [ebb, fmt])
executable('tagger', 'tagger.cc', link_with: treebank_support, dependencies: [ebb, fmt])
executable('tree_lstm', 'tree_lstm.cc', link_with: treebank_support, dependencies: [ebb, fmt])

if ebb_onnx.found()
  executable('finetune_onnx', 'finetune_onnx.cc', 'support/mnist.cc', link_with: example_support,
    dependencies: [ebb_onnx, fmt])
  # docs/shipping.md builds these by hand. They are listed so that clang-tidy knows how they compile.
  static_library('shipping', 'shipping/train.cc', 'shipping/small.cc', dependencies: ebb_onnx,
    override_options: ['unity=off'], build_by_default: false)
endif

if ebb_c.found() and add_languages('c', required: false, native: false)
  c_example = executable('xor_in_c', 'xor_in_c.c', c_args: '-Wpedantic', dependencies: ebb_c,
    override_options: ['c_std=c99', 'unity=off'])
endif

if ebb_pretrained.found()
  executable('finetune_text', 'finetune_text.cc', link_with: treebank_support,
    dependencies: [ebb_pretrained, fmt])
  executable('finetune_lm', 'finetune_lm.cc', link_with: example_support,
    dependencies: [ebb_pretrained, fmt])
endif
