// The one op behind all norms, and the checks that they share.
#pragma once

#include <ebb/norms.h>

namespace ebb::detail {

enum class Norm : std::uint8_t {
  centered,  ///< (x - mean) / deviation
  rms,       ///< x / root mean square
  tracked,   ///< centered, with the unbiased variance as a further output
};

/// Normalises over the axes in a mask, and applies a weight and a bias that broadcast to x. Gives
/// the first output. The others, in the compute type and with the axes kept, are the mean and the
/// reciprocal of the deviation.
Expr standardize(Norm norm, const Operand& x, std::int64_t axes, const Expr& weight,
                 const Expr& bias, double epsilon);

/// A constant with the device and the compute type of x.
Expr filled_beside(const Operand& x, const Shape& shape, double value);
/// The option, checked, or its default.
double epsilon_of(const NormOptions& options, const char* action, Location where = {});

/// batch_norm, with the channels on any axis.
Expr standardize_channels(Norm norm, const Operand& x, int axis, const Expr& weight,
                          const Expr& bias, const NormOptions& options);
/// `values` [channels], shaped to broadcast along that axis of x. Any other shape is an error.
Expr per_channel(const Operand& x, int axis, const Expr& values, const char* action);

}  // namespace ebb::detail
