cuda_modules = []
