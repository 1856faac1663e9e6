// Real Fourier transforms of any length, on Eigen's complex one (KISS FFT), several signals at
// once.
#include <algorithm>
#include <array>
#include <complex>
#include <numbers>
#include <unsupported/Eigen/FFT>
#include <vector>

#include "devices/cpu/spectral/module.h"

namespace ebb::detail::EBB_ISA {
namespace {

template <class T, int count>
struct Register {
  using Type [[gnu::vector_size(sizeof(T) * count)]] = T;
};
template <class T>
struct Register<T, 1> {
  using Type = T;
};

/// One number of each of several signals. Eigen's scalar code then runs on vector registers.
template <class T, int count>
struct Lanes {
  using Values = typename Register<T, count>::Type;

  Lanes() = default;
  Lanes(double each) : values(static_cast<T>(each) - Values{}) {}
  T& operator[](std::int64_t lane) { return reinterpret_cast<T*>(&values)[lane]; }
  Lanes& operator+=(const Lanes& other) { return values += other.values, *this; }
  Lanes& operator-=(const Lanes& other) { return values -= other.values, *this; }
  Lanes& operator*=(const Lanes& other) { return values *= other.values, *this; }
  friend Lanes operator+(Lanes a, const Lanes& b) { return a += b; }
  friend Lanes operator-(Lanes a, const Lanes& b) { return a -= b; }
  friend Lanes operator*(Lanes a, const Lanes& b) { return a *= b; }
  friend Lanes operator-(Lanes a) { return a.values = -a.values, a; }

  Values values;
};

/// exp(-2 pi i part / whole).
template <class Real>
std::complex<Real> turn(std::int64_t part, std::int64_t whole) {
  const double angle =
      -2 * std::numbers::pi * static_cast<double>(part % whole) / static_cast<double>(whole);
  return {std::cos(angle), std::sin(angle)};
}

/// Eigen is quick only for lengths with these factors.
bool is_smooth(std::int64_t length) {
  for (const int factor : {2, 3, 5}) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

/// The forward transform. Bluestein's method turns one whose length is not smooth into a
/// convolution whose length is.
template <class Real>
class ComplexTransform {
 public:
  using Complex = std::complex<Real>;

  explicit ComplexTransform(std::int64_t length) : length_(length), room_(length) {
    if (!is_smooth(length)) {
      for (room_ = 2 * length - 1; !is_smooth(room_);) ++room_;
      for (std::int64_t k = 0; k < length; ++k) chirp_.push_back(turn<Real>(k * k, 2 * length));
    }
    std::vector<Complex> taps(room_);
    const Real scale = 1 / static_cast<double>(room_);
    for (std::int64_t k = 0; k < std::ssize(chirp_); ++k)
      taps[k] = taps[(room_ - k) % room_] = conj(chirp_[k]) * scale;
    // Eigen makes its plan in the first call, after which threads can share it.
    filter_.resize(room_);
    run_smooth(taps.data(), filter_.data());
    if (chirp_.empty()) filter_ = std::vector<Complex>();
  }

  /// The elements that both arrays of run() need.
  std::int64_t room() const { return room_; }

  /// Overwrites x too.
  void run(Complex* x, Complex* y) {
    if (chirp_.empty()) return run_smooth(x, y);
    for (std::int64_t k = 0; k < length_; ++k) x[k] *= chirp_[k];
    std::fill(x + length_, x + room_, Complex(0, 0));
    run_smooth(x, y);
    for (std::int64_t k = 0; k < room_; ++k) x[k] = conj(y[k] * filter_[k]);
    run_smooth(x, y);
    for (std::int64_t k = 0; k < length_; ++k) y[k] = conj(y[k]) * chirp_[k];
  }

 private:
  void run_smooth(const Complex* x, Complex* y) {
    if (room_ == 1) *y = *x;
    if (room_ > 1) fft_.fwd(y, x, room_);
  }

  std::int64_t length_, room_;
  std::vector<Complex> chirp_, filter_;
  Eigen::FFT<Real> fft_;
};

/// A signal of even length is taken as half as many complex numbers. The inverse transform is the
/// forward one between two conjugations.
template <class T, int lanes>
class RealTransform final : public FourierPlan {
  using Real = Lanes<T, lanes>;
  using Complex = std::complex<Real>;

 public:
  explicit RealTransform(const Fourier& shape)
      : shape_(shape),
        is_even_(shape.length % 2 == 0),
        count_(is_even_ ? shape.length / 2 : shape.length),
        transform_(count_) {
    for (std::int64_t k = 0; is_even_ && k <= count_ / 2; ++k)
      turns_.push_back(turn<Real>(4 * k + shape.length, 4 * shape.length));
  }

  std::size_t workspace_bytes() const override {
    return (2 * (transform_.room() + 1) * sizeof(Complex) + 63) / 64 * 64;
  }

  void run(void* const* operands, std::int64_t first, std::int64_t end, void* workspace) override {
    auto* const x = static_cast<Complex*>(workspace);
    Complex* const y = x + transform_.room() + 1;
    const std::int64_t signal = shape_.length, spectrum = 2 * shape_.bins();
    const std::int64_t given = shape_.inverse ? spectrum : signal,
                       made = shape_.inverse ? signal : spectrum;
    for (std::int64_t row = first; row < end; row += lanes) {
      const std::int64_t rows = std::min<std::int64_t>(lanes, end - row);
      gather(static_cast<const T*>(operands[0]) + row * given, rows, given, parts(x));
      shape_.inverse ? synthesize(x, y) : analyze(x, y);
      scatter(parts(y), rows, made, static_cast<T*>(operands[1]) + row * made);
    }
  }

 private:
  static Real* parts(Complex* numbers) { return reinterpret_cast<Real*>(numbers); }

  /// Spare lanes repeat the last row.
  static void gather(const T* from, std::int64_t rows, std::int64_t width, Real* to) {
    std::array<const T*, lanes> starts;
    for (int lane = 0; lane < lanes; ++lane)
      starts[lane] = from + std::min<std::int64_t>(lane, rows - 1) * width;
    [&]<int... lane>(std::integer_sequence<int, lane...>) {
      for (std::int64_t i = 0; i < width; ++i)
        to[i].values = typename Real::Values{starts[lane][i]...};
    }
    (std::make_integer_sequence<int, lanes>{});
  }

  static void scatter(Real* from, std::int64_t rows, std::int64_t width, T* to) {
    constexpr std::int64_t block = 256;  // which stays in the cache for all rows
    for (std::int64_t start = 0; start < width; start += block) {
      const std::int64_t end = std::min(start + block, width);
      for (std::int64_t lane = 0; lane < rows; ++lane) {
#pragma GCC unroll 8
        for (std::int64_t i = start; i < end; ++i) to[lane * width + i] = from[i][lane];
      }
    }
  }

  /// Goes from the transform of the complex numbers to the real signal's, and with conjugates back.
  void untangle(Complex* z, const Real& scale) const {
    for (std::int64_t k = 0; k <= count_ / 2; ++k) {
      const Complex mirrored = conj(z[count_ - k]);
      const Complex even = z[k] + mirrored, odd = (z[k] - mirrored) * turns_[k];
      z[k] = (even + odd) * scale;
      z[count_ - k] = conj(even - odd) * scale;
    }
  }

  void analyze(Complex* x, Complex* y) {
    for (std::int64_t k = count_ - 1; !is_even_ && k >= 0; --k) x[k] = Complex(parts(x)[k], 0);
    transform_.run(x, y);
    if (is_even_) {
      y[count_] = y[0];
      untangle(y, 0.5);
      y[count_].imag(0);
    }
    y[0].imag(0);
  }

  void synthesize(Complex* x, Complex* y) {
    for (std::int64_t k = 1; !is_even_ && k < shape_.bins(); ++k) x[count_ - k] = x[k];
    for (std::int64_t k = 0; k < shape_.bins(); ++k) x[k] = conj(x[k]);
    if (is_even_) untangle(x, 1);
    transform_.run(x, y);
    for (std::int64_t k = 0; is_even_ && k < count_; ++k) y[k] = conj(y[k]);
    for (std::int64_t k = 0; !is_even_ && k < count_; ++k) parts(y)[k] = y[k].real();
  }

  Fourier shape_;
  bool is_even_;
  std::int64_t count_;  ///< of the complex numbers
  ComplexTransform<Real> transform_;
  std::vector<Complex> turns_;  ///< -i exp(-2 pi i k / length)
};

template <class T>
std::unique_ptr<FourierPlan> plan_in(const Fourier& shape) {
  constexpr int lanes = std::clamp(EIGEN_MAX_STATIC_ALIGN_BYTES, 16, 32) / sizeof(T);
  // Each lane has a copy of the tables, which for a long signal would make a cached plan large.
  if (shape.batch == 1 || shape.length > (is_smooth(shape.length) ? 1 << 15 : 1 << 13))
    return std::make_unique<RealTransform<T, 1>>(shape);
  return std::make_unique<RealTransform<T, lanes>>(shape);
}

}  // namespace

std::unique_ptr<FourierPlan> plan_fourier(const Fourier& shape) {
  return shape.dtype == DType::f64 ? plan_in<double>(shape) : plan_in<float>(shape);
}

}  // namespace ebb::detail::EBB_ISA
