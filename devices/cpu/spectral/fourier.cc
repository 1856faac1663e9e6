// Real Fourier transforms of any length, on Eigen's complex one (KISS FFT), several signals at
// once.
#include <algorithm>
#include <complex>
#include <numbers>
#include <unsupported/Eigen/FFT>
#include <vector>

#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/spectral_module.h"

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

/// What is left of a length without the factors for which Eigen is quick.
std::int64_t rough_part(std::int64_t length) {
  for (const int factor : {2, 3, 5}) {
    while (length % factor == 0) length /= factor;
  }
  return length;
}

/// Up to this, a rough part is quickest by the definition.
constexpr std::int64_t largest_radix = 91;

/// The forward transform. A small rough part of the length takes one step of Cooley and Tukey's
/// method. For a large one, Bluestein's turns the whole into a convolution of a smooth length.
template <class Real>
class ComplexTransform {
 public:
  using Complex = std::complex<Real>;

  explicit ComplexTransform(std::int64_t length)
      : length_(length), room_(length), radix_(rough_part(length)) {
    if (radix_ > largest_radix) {
      for (room_ = 2 * length - 1; (radix_ = rough_part(room_)) > 1;) ++room_;
      for (std::int64_t k = 0; k < length; ++k) chirp_.push_back(turn<Real>(k * k, 2 * length));
    }
    for (std::int64_t k = 0; radix_ > 1 && k < length; ++k) turns_.push_back(turn<Real>(k, length));
    smooth_ = room_ / radix_;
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
    if (radix_ > 1) return run_mixed(x, y);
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
    if (smooth_ == 1) *y = *x;
    if (smooth_ > 1) fft_.fwd(y, x, smooth_);
  }

  /// The radix is odd, so its terms pair up with their mirror images, and so do its results.
  void run_mixed(Complex* x, Complex* y) {
    for (std::int64_t q = 0; q < radix_; ++q) {
      for (std::int64_t k = 0; k < smooth_; ++k) y[q * smooth_ + k] = x[k * radix_ + q];
    }
    for (std::int64_t first = 0; first < length_; first += smooth_)
      run_smooth(y + first, x + first);
    for (std::int64_t k = 0; k < smooth_; ++k) {
      const auto term = [&](std::int64_t q) -> Complex& { return x[q * smooth_ + k]; };
      y[k] = x[k];
      for (std::int64_t q = 1; 2 * q < radix_; ++q) {
        const Complex a = term(q) * turns_[q * k], b = term(radix_ - q) * turns_[(radix_ - q) * k];
        y[k] += term(q) = a + b;
        term(radix_ - q) = a - b;
      }
      for (std::int64_t step = smooth_; 2 * step < length_; step += smooth_) {
        Complex even = x[k], odd(0, 0);
        for (std::int64_t q = 1, angle = 0; 2 * q < radix_; ++q) {
          angle += angle + step < length_ ? step : step - length_;
          even += term(q) * turns_[angle].real();
          odd += term(radix_ - q) * turns_[angle].imag();
        }
        odd = Complex(-odd.imag(), odd.real());
        y[k + step] = even + odd;
        y[k + length_ - step] = even - odd;
      }
    }
  }

  std::int64_t length_, room_, radix_, smooth_ = 1;
  std::vector<Complex> turns_, chirp_, filter_;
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

  /// Spare lanes get zeros.
  static void gather(const T* from, std::int64_t rows, std::int64_t width, Real* to) {
    T* const numbers = reinterpret_cast<T*>(to);
    if (rows < lanes) fill(numbers, width * lanes, T{});
    copy_block<T>({from, 1, width}, {numbers, lanes, 1}, width, rows);
  }

  static void scatter(const Real* from, std::int64_t rows, std::int64_t width, T* to) {
    copy_block<T>({reinterpret_cast<const T*>(from), 1, lanes}, {to, width, 1}, rows, width);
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
    x[0].imag(0);
    if (is_even_) x[count_].imag(0);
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
  // Each lane has a copy of the tables, which for a long signal would make a cached plan large.
  const std::int64_t longest = rough_part(shape.length) <= largest_radix ? 1 << 15 : 1 << 13;
  if (shape.batch == 1 || shape.length > longest)
    return std::make_unique<RealTransform<T, 1>>(shape);
  return std::make_unique<RealTransform<T, lanes<T>>>(shape);
}

}  // namespace

std::unique_ptr<FourierPlan> plan_fourier(const Fourier& shape) {
  return shape.dtype == DType::f64 ? plan_in<double>(shape) : plan_in<float>(shape);
}

}  // namespace ebb::detail::EBB_ISA
