subdir('ebb')
