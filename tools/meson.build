subdir('ebb')
subdir('bench')
