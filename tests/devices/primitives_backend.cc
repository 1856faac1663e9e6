// Conformance of what a back end does outside kernels: memory, updates, random fills and replay.
#include <algorithm>
#include <cmath>

#include "tests/devices/primitives_rig.h"

namespace ebb::test {
namespace {

/// One range's values, gradient, first moment and second moment.
using State = std::array<Values, 4>;

void reference_step(const Update& u, bool momentum, std::int64_t step, State& state) {
  auto& [values, gradient, first, second] = state;
  const double first_bias = 1 - std::pow(u.beta1, step), second_bias = 1 - std::pow(u.beta2, step);
  for (std::size_t i = 0; i < values.size(); ++i) {
    double g = gradient[i];
    if (u.rule == Update::Rule::adamw) {
      values[i] *= 1 - u.learning_rate * u.weight_decay;
    } else {
      g += u.weight_decay * values[i];
    }
    if (u.rule == Update::Rule::sgd) {
      if (momentum) g = first[i] = u.beta1 * first[i] + g;
      values[i] -= u.learning_rate * g;
      continue;
    }
    first[i] = u.beta1 * first[i] + (1 - u.beta1) * g;
    second[i] = u.beta2 * second[i] + (1 - u.beta2) * g * g;
    values[i] -=
        u.learning_rate * first[i] / first_bias / (std::sqrt(second[i] / second_bias) + u.epsilon);
  }
}

std::string run_updates(Target& target, Update update, bool momentum,
                        const std::vector<std::int64_t>& counts) {
  Random random(13);
  const DType dtype = update.dtype;
  std::vector<State> states;
  std::vector<std::array<std::byte*, 4>> arrays(counts.size());
  std::vector<Update::Range> ranges;
  for (std::size_t r = 0; r < counts.size(); ++r) {
    const Values zeros(counts[r]);
    states.push_back({random.values(dtype, counts[r]), zeros, zeros, zeros});
    auto& at = arrays[r];
    for (int i = 0; i < 4; ++i) {
      at[i] = target.place(encode(dtype, states[r][i]), (r % 3 == 2 ? i : r % 3) * size_of(dtype));
    }
    ranges.push_back({at[0], at[1], momentum ? at[2] : nullptr,
                      update.rule == Update::Rule::sgd ? nullptr : at[3], counts[r],
                      static_cast<std::int64_t>(r % 4 * 10)});
  }
  update.ranges = ranges;
  for (int step = 0; step < 3; ++step) {
    for (std::size_t r = 0; r < ranges.size(); ++r) {
      states[r][1] = random.values(dtype, counts[r]);
      const Bytes gradient = encode(dtype, states[r][1]);
      target.backend().upload(arrays[r][1], gradient.data(), gradient.size());
      reference_step(update, momentum, ++ranges[r].step, states[r]);
    }
    target.backend().update(update);
    update.learning_rate /= 2;
  }
  constexpr std::array names{"values", "gradient", "first", "second"};
  const std::array<double, 4> ulps{16, 0, 16, 16 * (1 - update.beta2)};
  for (std::size_t r = 0; r < ranges.size(); ++r) {
    for (int i = 0; i < 4; ++i) {
      const Values actual = decode(dtype, target.fetch(arrays[r][i], counts[r] * size_of(dtype)));
      const std::string problem = compare(actual, states[r][i], {ulps[i] * epsilon(dtype)});
      if (!problem.empty()) return fmt::format("range {}, {}: {}", r, names[i], problem);
    }
  }
  return {};
}

Values draw(Target& target, const RandomFill& fill, std::size_t shift = 0) {
  const Bytes blank(fill.count * size_of(fill.dtype), std::byte{0xFF});
  std::byte* array = target.place(blank, shift * size_of(fill.dtype));
  target.backend().fill_random(fill, array);
  return decode(fill.dtype, target.fetch(array, blank.size()));
}

/// Compares the means of x, x^2, x^4 and neighbours' products, to five standard errors.
std::string check_moments(const Values& x, bool normal) {
  Values means(4);
  const auto count = static_cast<double>(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double square = x[i] * x[i];
    const std::array terms{x[i], square, square * square, x[i] * x[(i + 1) % x.size()]};
    for (int k = 0; k < 4; ++k) means[k] += terms[k] / count;
  }
  Values tolerance = normal ? Values{1, 1.42, 9.8, 1} : Values{0.29, 0.3, 0.27, 0.31};
  for (double& deviation : tolerance) deviation *= 5 / std::sqrt(count);
  return compare(means, normal ? Values{0, 1, 3, 0} : Values{0.5, 1 / 3.0, 0.2, 0.25}, tolerance);
}

Bytes noise(std::size_t count, int seed) {
  return encode(DType::u8,
                Random(seed).values(DType::u8, static_cast<std::int64_t>(count), 0, 256));
}

std::string check_growth(Target& target) {
  Backend& backend = target.backend();
  const std::size_t page = backend.page_size(), total = 64 * page;
  const auto release = [&](std::byte* start) { backend.release(start, total); };
  const std::unique_ptr<std::byte, decltype(release)> memory(
      static_cast<std::byte*>(backend.reserve(total)), release);
  if (!memory) return "reserve gave null";
  // Each piece straddles the end of one commit and the start of the next.
  const std::array<std::size_t, 3> ends{page, 3 * page, 4 * page};
  if (!backend.commit(memory.get(), page)) return "the first commit failed";
  for (int i = 0; i < 2; ++i) {
    if (!backend.commit(memory.get() + ends[i], ends[i + 1] - ends[i])) return "a commit failed";
    backend.upload(memory.get() + ends[i] - 500, noise(1000, i).data(), 1000);
  }
  for (int i = 0; i < 2; ++i) {
    Bytes piece(1000);
    backend.download(piece.data(), memory.get() + ends[i] - 500, piece.size());
    if (piece != noise(1000, i)) return fmt::format("piece {} was lost", i);
  }
  return {};
}

/// Records total += x y and sum = the sum of total, then replays that on new values of x.
std::string check_replay(Target& target) {
  Backend& backend = target.backend();
  if (!backend.can_capture()) return backend.capture([] {}) ? "it captures, yet denies it" : "";
  const auto product =
      target.prepare(Product{DType::f32, 1, 2, 2, 1, {false, 1}, {false, 2}, {false, 2}, true});
  const auto reduction = target.prepare(Reduction{.length = 4});
  const auto place = [&](const Values& x) { return target.place(encode(DType::f32, x)); };
  std::byte *x = place({1, 2}), *y = place({3, 4}), *total = place({0, 0, 0, 0}), *sum = place({0});
  void* workspace =
      target.place(Bytes(std::max(product->workspace_bytes(), reduction->workspace_bytes())));
  const auto work = [&] {
    product->run(std::array<void*, 3>{x, y, total}.data(), workspace);
    reduction->run(std::array<void*, 2>{total, sum}.data(), workspace);
  };
  const Backend::Use use(backend);
  work();
  const auto replay = backend.capture(work);
  if (!replay) return "capture gave null";
  Values sums = decode(DType::f32, target.fetch(sum, 4));
  for (const double value : {10, 100}) {
    backend.upload(x, encode(DType::f32, {value, value}).data(), 8);
    replay->launch();
    sums.push_back(decode(DType::f32, target.fetch(sum, 4))[0]);
  }
  return compare(sums, {21, 161, 1561}, {0});
}

}  // namespace

TEST_ON_BACKENDS("updates follow PyTorch's formulas over several steps") {
  constexpr std::array names{"sgd", "sgd with momentum", "adam", "adamw"};
  std::vector<std::int64_t> counts{1, 7, 16, 1024, 33, 70001, 20000};
  for (int i = 0; i < 150; ++i) counts.push_back(i + 1);
  for (const DType dtype : real_types) {
    for (int i = 0; i < 8; ++i) {
      // A large epsilon shows where it is added, and keeps Adam well conditioned near zero.
      const Update update{
          Update::Rule(std::max(0, i % 4 - 1)), dtype, 0.01, i < 4 ? 0 : 0.1, 0.9, 0.999, 1e-2, {}};
      rig.check(fmt::format("Update {} {} decay {}", names[i % 4], dtype, update.weight_decay),
                [&](Target& target) { return run_updates(target, update, i % 4 > 0, counts); });
    }
  }
}

TEST_ON_BACKENDS("random fills have the right moments and depend on their seeds alone") {
  for (int i = 0; i < 4; ++i) {
    const bool normal = i >= 2;
    const RandomFill fill{RandomFill::Kind(i / 2), real_types[i % 2], 100001, 5};
    const auto test = [&](Target& target) -> std::string {
      const Values first = draw(target, fill);
      if (draw(target, {fill.kind, fill.dtype, fill.count, 6}) == first)
        return "the seed is ignored";
      if (draw(target, fill) != first) return "an earlier fill changes a later one";
      for (const std::int64_t count : {1, 2, 3, 5, 64, 30001}) {
        for (const double x : draw(target, {fill.kind, fill.dtype, count}, 1)) {
          if (normal ? std::abs(x) < 7 : x >= 0 && x < 1) continue;
          return fmt::format("a fill of {} holds {}", count, x);
        }
      }
      return check_moments(first, normal);
    };
    rig.check(fmt::format("RandomFill {} {}", normal ? "normal" : "uniform", fill.dtype), test);
  }
}

TEST_ON_BACKENDS("uploads, copies and zeroing take effect in order") {
  for (const std::size_t size : {1, 3, 256, 4097, 1000003, 9000001}) {
    const Bytes original = noise(size, 1);
    rig.check(fmt::format("transfers of {} bytes", size), [&](Target& target) -> std::string {
      std::byte *first = target.place(Bytes(size), 1), *second = target.place(Bytes(size), 2);
      Bytes host = original;
      target.backend().upload(first, host.data(), size);
      std::fill(host.begin(), host.end(), std::byte{0});
      target.backend().copy(second, first, size);
      target.backend().zero(first, size);
      if (target.fetch(second, size) != original) return "the copy differs from the upload";
      return target.fetch(first, size) == host ? "" : "zero left something";
    });
  }
}

TEST_ON_BACKENDS("many uploads in a row all arrive") {
  const Bytes original = noise(3000 * 1001, 2);
  rig.check("3000 uploads of 1001 bytes from one buffer", [&](Target& target) -> std::string {
    std::byte* array = target.place(Bytes(original.size()));
    Bytes piece(1001);
    for (std::size_t at = 0; at < original.size(); at += piece.size()) {
      std::copy_n(&original[at], piece.size(), piece.begin());
      target.backend().upload(array + at, piece.data(), piece.size());
    }
    return target.fetch(array, original.size()) == original ? "" : "the contents differ";
  });
}

TEST_ON_BACKENDS("a reservation grows in place and keeps its contents") {
  rig.check("reserve and commit", check_growth);
}

TEST_ON_BACKENDS("capture records without running, and a replay sees new inputs") {
  rig.check("capture and replay", check_replay);
}

}  // namespace ebb::test
