# It is generated in this folder so that it is <ebb/ebb_c_functions.h> in the build tree too.
c_functions_header = configure_file(input: c_table, output: 'ebb_c_functions.h',
  command: [generate_c, 'header', c_table[0]], capture: true)
install_headers('ebb_c.h', c_functions_header, subdir: 'ebb')
