// The few ops that the framework itself records. All others are in nodes/.
#pragma once

#include <optional>

#include "framework/ir/tape.h"

namespace ebb::detail {

/// The shape rule of an op whose first attribute is the TypeId of its result.
void infer_given_type(Inference& node);

/// A value that is there from the start: an input, a parameter, or an operand of a cell.
NodeId record_leaf(Tape& tape, TypeId type, Location where);

/// `value` in every element. It is part of the structure, so another value needs another plan.
Expr fill(Tape& tape, TypeId type, double value);

/// The same for i64, and any number of that type.
Expr fill_integer(Tape& tape, TypeId type, std::int64_t value);

/// Nothing unless the node was made by fill().
std::optional<double> fill_value(const Tape& tape, NodeId id);

/// A scalar of the type and device of `like`. In a user's graph it is data, so that a number that
/// changes from step to step does not defeat plan reuse. An integer type drops a fraction, and a
/// number beyond its range is an error.
Expr scalar_like(const Operand& like, long double value, const char* action);

/// The same elements with the shape of `type`.
Expr reshape_to(Operand x, TypeId type);

/// The sum of two terms of one gradient.
Expr add_terms(Operand a, Operand b);

}  // namespace ebb::detail
