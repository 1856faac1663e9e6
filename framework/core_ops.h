// The few ops that the framework itself records. All others are in nodes/.
#pragma once

#include "framework/tape.h"

namespace ebb::detail {

/// A value that is stored from the start: an input, a parameter, or one that a plan is given.
NodeId record_leaf(Tape& tape, TypeId type, Location where);

/// `value` in every element. It is part of the structure, so another value needs another plan.
Expr fill(Tape& tape, TypeId type, double value);

/// A scalar of the type and device of `like`. In a user's graph it is data, so that a number that
/// changes from step to step does not defeat plan reuse.
Expr scalar_like(const Operand& like, double value, const char* action);

/// The sum of two terms of one gradient.
Expr add_terms(Operand a, Operand b);

}  // namespace ebb::detail
