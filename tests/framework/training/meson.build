# Tests of initialisers, optimizers, gradient checks and model files.
