// The sizes of a wide chain's tiles, which its kernel and the host must agree on.
#pragma once

namespace ebb::detail::gpu {

struct WideTile {
  static constexpr int side = 128;
  /// A stage has so much of k, which makes lines of 128 bytes.
  static constexpr int depth = 64, stages = 3;
  static constexpr int operand_bytes = 2 * side * depth;
  /// A stage can also hold a finished tile, with rows so far apart. That is 34 times 1,024 bytes.
  static constexpr int pitch = side + 8, stage_bytes = 2 * side * pitch;
  /// With its barriers, and with room to align it.
  static constexpr int ring_bytes = stages * stage_bytes + 1024 + 16 * stages;
};

}  // namespace ebb::detail::gpu
