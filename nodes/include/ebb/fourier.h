// Fourier transforms of real signals, along the last axis. A complex number is a last axis of size
// 2, with the real part and then the imaginary one. Any length takes time in proportion to n log n.
#pragma once

#include <ebb/rearranging.h>

#include <optional>

namespace ebb {

struct FftOptions {
  /// Of the signal. The operand is cut, or padded with zeros, to suit it.
  std::optional<Integer> length = {};
  /// Divides by the root of the length. Otherwise only irfft divides, by the length itself.
  bool normalized = false;
};

/// [..., n] to [..., n / 2 + 1, 2].
Expr rfft(Operand signal, const FftOptions& options = {});
/// [..., bins, 2] to [..., n]. By default n is 2 * (bins - 1), so an odd length must be given.
Expr irfft(Operand spectrum, const FftOptions& options = {});

struct StftOptions {
  std::optional<Integer> hop = {};  ///< between frames; by default a quarter of their size
  std::optional<Expr> window = {};  ///< multiplies each frame; a shorter one is centred in zeros
  bool center = true;               ///< pads both ends of the signal by half a frame
  PadMode pad_mode = PadMode::reflect;
  bool normalized = false;  ///< as for rfft
};

/// The rfft of frames of `size` samples: [..., samples] to [..., size / 2 + 1, frames, 2].
Expr stft(Operand signal, Integer size, const StftOptions& options = {});

/// As the stft was given them.
struct IstftOptions {
  std::optional<Integer> hop = {};
  std::optional<Expr> window = {};
  bool center = true;
  bool normalized = false;
  std::optional<Integer> length = {};  ///< of the signal; by default as far as the frames reach
};

/// The inverse of stft. A sample that no window covers is NaN.
Expr istft(Operand spectrogram, Integer size, const IstftOptions& options = {});

}  // namespace ebb
