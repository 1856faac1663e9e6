// The table of op cases: rearranging, cutting and joining.
#include "tools/op_table/row.h"

namespace ebb::test {

// clang-format off
Rows shaping_rows() {
  const Input cube = any({2, 3, 4}), matrix = any({3, 4}), scalar = any({}), empty = any({0, 3});
  const Input rank_8 = any({2, 1, 2, 3, 1, 2, 2, 2});
  Rows rows{
    // Rearranging
    {"reshape", {cube}, [](Exprs x) { return reshape(x[0], {4, -1}); },
     [](Arrays a) { return naive::reshape(a[0], {4, 6}); }},
    {"reshape to rank 8", {cube}, [](Exprs x) { return reshape(x[0], {1, 2, 1, 3, 2, 1, 2, 1}); },
     [](Arrays a) { return naive::reshape(a[0], {1, 2, 1, 3, 2, 1, 2, 1}); }},
    {"reshape to a scalar", {any({1, 1})}, [](Exprs x) { return reshape(x[0], {}); },
     [](Arrays a) { return naive::reshape(a[0], {}); }},
    {"reshape", {empty}, [](Exprs x) { return reshape(x[0], {5, -1}); },
     [](Arrays a) { return naive::reshape(a[0], {5, 0}); }},
    {"reshape a broadcast", {any({3, 1})},
     [](Exprs x) { return reshape(broadcast_to(x[0], {2, 3, 4}), {4, 6}); },
     [](Arrays a) { return naive::reshape(naive::broadcast(a[0], {2, 3, 4}), {4, 6}); }},
    {"flatten", {cube}, [](Exprs x) { return flatten(x[0]); },
     [](Arrays a) { return naive::reshape(a[0], {24}); }},
    {"flatten", {scalar}, [](Exprs x) { return flatten(x[0]); },
     [](Arrays a) { return naive::reshape(a[0], {1}); }},
    {"flatten from -3", {any({2, 3, 4, 5})}, [](Exprs x) { return flatten(x[0], -3); },
     [](Arrays a) { return naive::reshape(a[0], {2, 60}); }},
    {"unsqueeze -1", {matrix}, [](Exprs x) { return unsqueeze(x[0], -1); },
     [](Arrays a) { return naive::reshape(a[0], {3, 4, 1}); }},
    {"unsqueeze 1", {cube}, [](Exprs x) { return unsqueeze(x[0], 1); },
     [](Arrays a) { return naive::reshape(a[0], {2, 1, 3, 4}); }},
    {"squeeze -2", {any({2, 1, 4})}, [](Exprs x) { return squeeze(x[0], -2); },
     [](Arrays a) { return naive::reshape(a[0], {2, 4}); }},
    {"broadcast_to", {any({2, 1, 4})}, [](Exprs x) { return broadcast_to(x[0], {2, 2, 3, 4}); },
     [](Arrays a) { return naive::broadcast(a[0], {2, 2, 3, 4}); }},
    {"broadcast_to", {scalar}, [](Exprs x) { return broadcast_to(x[0], {1, 5}); },
     [](Arrays a) { return naive::broadcast(a[0], {1, 5}); }},
    {"broadcast_to nothing", {any({3, 1})}, [](Exprs x) { return broadcast_to(x[0], {3, 0}); },
     [](Arrays a) { return naive::broadcast(a[0], {3, 0}); }},
    {"transpose", {cube}, [](Exprs x) { return transpose(x[0]); },
     [](Arrays a) { return naive::permute(a[0], {0, 2, 1}); }},
    {"transpose", {any({17, 19})}, [](Exprs x) { return transpose(x[0]); },
     [](Arrays a) { return naive::permute(a[0], {1, 0}); }},
    {"transpose", {empty}, [](Exprs x) { return transpose(x[0]); },
     [](Arrays a) { return naive::permute(a[0], {1, 0}); }},
    {"transpose -1 and 0", {cube}, [](Exprs x) { return transpose(x[0], -1, 0); },
     [](Arrays a) { return naive::permute(a[0], {2, 1, 0}); }},
    {"permute", {cube}, [](Exprs x) { return permute(x[0], {-1, 0, 1}); },
     [](Arrays a) { return naive::permute(a[0], {2, 0, 1}); }},
    {"permute", {rank_8}, [](Exprs x) { return permute(x[0], {6, 3, 0, 7, 1, 5, 2, 4}); },
     [](Arrays a) { return naive::permute(a[0], {6, 3, 0, 7, 1, 5, 2, 4}); }},

    // Cutting and joining
    {"slice", {cube}, [](Exprs x) { return slice(x[0], 1, 1, 3); },
     [](Arrays a) { return naive::slice(a[0], 1, 1, 3); }},
    {"slice from the end", {cube}, [](Exprs x) { return slice(x[0], -1, -3, -1); },
     [](Arrays a) { return naive::slice(a[0], 2, 1, 3); }},
    {"slice of all", {matrix}, [](Exprs x) { return slice(x[0], 0, 0, 3); },
     [](Arrays a) { return a[0]; }},
    {"slice of none", {matrix}, [](Exprs x) { return slice(x[0], 0, 3, 3); },
     [](Arrays a) { return naive::slice(a[0], 0, 3, 3); }},
    {"split, one piece used", {cube}, [](Exprs x) { return split(x[0], {1, 0, 2, 1}, -1)[2]; },
     [](Arrays a) { return naive::slice(a[0], 2, 1, 3); }},
    {"split, the empty piece used", {matrix}, [](Exprs x) { return split(x[0], {3, 0})[1]; },
     [](Arrays a) { return naive::slice(a[0], 0, 3, 3); }},
    {"chunk, pieces swapped", {cube},
     [](Exprs x) {
       const std::vector<Expr> halves = chunk(x[0], 2, 2);
       return concatenate({halves[1], halves[0]}, 1);
     },
     [](Arrays a) {
       return naive::concatenate({naive::slice(a[0], 2, 2, 4), naive::slice(a[0], 2, 0, 2)}, 1);
     }},
    {"concatenate", {cube, cube}, [](Exprs x) { return concatenate(x); },
     [](Arrays a) { return naive::concatenate(a, 0); }},
    {"concatenate -2", {cube, any({2, 0, 4}), any({2, 1, 4})},
     [](Exprs x) { return concatenate(x, -2); }, [](Arrays a) { return naive::concatenate(a, 1); }},
    {"concatenate", {empty, any({2, 3})}, [](Exprs x) { return concatenate(x); },
     [](Arrays a) { return a[1]; }},
    {"concatenate", {rank_8, rank_8}, [](Exprs x) { return concatenate(x, 4); },
     [](Arrays a) { return naive::concatenate(a, 4); }},
    {"concatenate one", {matrix}, [](Exprs x) { return concatenate(x, 1); },
     [](Arrays a) { return a[0]; }},
    {"concatenate one twice", {matrix}, [](Exprs x) { return concatenate({x[0], x[0]}, -1); },
     [](Arrays a) { return naive::concatenate({a[0], a[0]}, 1); }},
    {"stack", {cube, cube, cube}, [](Exprs x) { return stack(x); },
     [](Arrays a) { return naive::stack(a, 0); }},
    {"stack -1", {cube, cube}, [](Exprs x) { return stack(x, -1); },
     [](Arrays a) { return naive::stack(a, 3); }},
    {"stack", {scalar, scalar, scalar}, [](Exprs x) { return stack(x); },
     [](Arrays a) { return naive::stack(a, 0); }},
    {"stack", {empty, empty}, [](Exprs x) { return stack(x, 1); },
     [](Arrays a) { return naive::stack(a, 1); }},
    {"stack one", {matrix}, [](Exprs x) { return stack(x, 1); },
     [](Arrays a) { return naive::stack(a, 1); }},
    {"stack mixed layouts, one twice", {matrix, any({4, 3}), any({4})},
     [](Exprs x) { return stack({x[0], transpose(x[1]), broadcast_to(x[2], {3, 4}), x[0]}); },
     [](Arrays a) {
       return naive::stack(
           {a[0], naive::permute(a[1], {1, 0}), naive::broadcast(a[2], {3, 4}), a[0]}, 0);
     }},
  };
  for (Row& row : rows) row.traits.any_type = true;
  return rows;
}
// clang-format on

}  // namespace ebb::test
