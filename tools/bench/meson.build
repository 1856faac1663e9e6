executable('ebb-bench', 'main.cc', 'measure.cc', 'networks.cc', 'per_sample.cc', 'replicas.cc',
  'workloads.cc',
  dependencies: [ebb, cli11, fmt])
