example_support = static_library('example_support', 'support/flags.cc', 'support/progress.cc',
  dependencies: [ebb, cli11, fmt])

executable('xor', 'xor.cc', dependencies: ebb)
executable('cnn', 'cnn.cc', 'support/mnist.cc', link_with: example_support, dependencies: [ebb, fmt])
executable('seq2seq', 'seq2seq.cc', link_with: example_support, dependencies: [ebb, fmt])
