executable('ebb-bench', 'main.cc', 'measure.cc', 'workloads.cc', dependencies: [ebb, cli11, fmt])
