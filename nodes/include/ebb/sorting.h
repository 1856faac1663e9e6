// Ordering along an axis. NaN is the greatest value, and equal elements keep their order.
#pragma once

#include <ebb/reductions.h>

namespace ebb {

struct Sorted {
  Expr values;
  Expr indices;  ///< i64 positions along the axis
};

struct SortOptions {
  bool descending = false;
};

Sorted sort(Operand x, Axis axis = -1, const SortOptions& options = {});
Expr argsort(Operand x, Axis axis = -1, const SortOptions& options = {});

struct TopKOptions {
  bool largest = true;
};

/// The k largest elements, the largest first; or the k smallest, the smallest first.
Sorted topk(Operand x, Integer k, Axis axis = -1, const TopKOptions& options = {});
/// The k largest elements, in the order that they have in x.
Expr kmax_pool(Operand x, Integer k, Axis axis = -1);

/// The middle element, or the lower of the two in the middle. NaN wins.
Expr median(Operand x);
Sorted median(Operand x, Axis axis, const ReduceOptions& options = {});

struct Unique {
  Expr values;   ///< in ascending order; each NaN stands alone
  Expr inverse;  ///< for each element of x, its i64 position among those
  Expr counts;   ///< i64: how often each of them occurs
};

/// The distinct elements. Their number is a shape, so it computes x at once, as item() does.
Unique unique(Operand x);

/// The nearest point whose elements are at least 0 and add up to 1. -inf is masked out.
Expr sparsemax(Operand x, Axis axis = -1);

}  // namespace ebb
