// The families of the table of op cases. Each is one function, in the file of the same name.
#include "tools/op_table/table.h"

namespace ebb::test {

Rows elementwise_rows();
Rows network_rows();
Rows product_rows();
Rows reduction_rows();
Rows shaping_rows();

std::vector<Family> op_families() {
  return {
      {"elementwise", elementwise_rows}, {"network", network_rows}, {"product", product_rows},
      {"reduction", reduction_rows},     {"shaping", shaping_rows},
  };
}

}  // namespace ebb::test
