// Fourier transforms beyond the op table: long signals, and bad operands.
#include <numbers>

#include "tests/framework/training/checks.h"

namespace ebb::test {

TEST_ON_DEVICES("fourier: a tone of a large prime length has one frequency, and comes back") {
  Graph graph(exact_context(device), {.precision = DType::f64});
  constexpr std::int64_t length = 100'003;
  const Expr times = arange(graph, length, {.dtype = DType::f64});
  const Expr tone = sin(times * (2 * std::numbers::pi * 7 / length)), spectrum = rfft(tone);
  check_close(numbers(spectrum[7] / length), {0, -0.5}, 1e-12);
  check_close(numbers(sum(abs(spectrum)) / length), {0.5}, 1e-10);
  CHECK(max(abs(irfft(spectrum, {.length = length}) - tone)).item() < 1e-12);
}

TEST_ON_DEVICES("fourier: NaN stays in its own signal") {
  Graph graph(exact_context(device));
  const Expr spectra = rfft(graph.input({2, 4}, Numbers{1, not_a_number, 3, 4, 1, 2, 3, 4}));
  CHECK(all(any(isnan(spectra[0]), -1)).item() == 1);
  check_close(numbers(spectra[1]), {10, 0, -2, 2, -2, 0}, 1e-6);
}

TEST_CASE("fourier: bad operands are refused by name") {
  Graph graph(exact_context("cpu"));
  const Expr x = graph.zeros({2, 3});
  CHECK_ERROR(rfft(sum(x)), "rfft:", "fourier.cc");
  CHECK_ERROR(rfft(arange(graph, 4)), "rfft:", "i64");
  CHECK_ERROR(rfft(x, {.length = 0}), "rfft:", "not 0");
  CHECK_ERROR(irfft(x), "irfft:", "[..., bins, 2]", "[2, 3]");
  CHECK_ERROR(irfft(graph.zeros({1, 2})), "irfft:", "give the length");
  CHECK_ERROR(istft(graph.zeros({4, 5, 2}), 8), "istft:", "[..., 5, frames, 2]");
  CHECK_ERROR(stft(x, 8), "stft:", "too short");
  CHECK_ERROR(stft(x, 2, {.hop = 0}), "stft:", "hop");
  CHECK_ERROR(stft(x, 2, {.window = x[0]}), "stft:", "window", "[3]");
}

}  // namespace ebb::test
