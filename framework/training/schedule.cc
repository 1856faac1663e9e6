// Schedules for the learning rate.
#include <ebb/schedule.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "devices/base/fail.h"

namespace ebb::schedule {
namespace {

std::int64_t length_of(const char* name, std::int64_t steps, std::int64_t least = 1) {
  if (steps < least)
    detail::fail("schedule::{}: needs at least {} steps, not {}", name, least, steps);
  return steps;
}

void check_factor(const char* name, double factor) {
  if (std::isfinite(factor) && factor >= 0) return;
  detail::fail("schedule::{}: a factor must be finite and not negative, but is {}", name, factor);
}

double share_of(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

RateSchedule warm_up(Integer steps, RateSchedule after, double start) {
  check_factor("warm_up", start);
  return [length = length_of("warm_up", steps, 0), after = std::move(after),
          start](std::int64_t done) {
    if (done < length) return start + (1 - start) * share_of(done, length);
    return after ? after(done - length) : 1;
  };
}

RateSchedule step(Integer period, double factor) {
  check_factor("step", factor);
  return [length = length_of("step", period), factor](std::int64_t done) {
    const std::int64_t falls = done / length;
    return std::pow(factor, falls);
  };
}

RateSchedule cosine(Integer steps, double end) {
  check_factor("cosine", end);
  return [length = length_of("cosine", steps), end](std::int64_t done) {
    const double angle = std::numbers::pi * share_of(std::min(done, length), length);
    return end + (1 - end) * (1 + std::cos(angle)) / 2;
  };
}

RateSchedule cyclic(Integer up, Integer down, double low) {
  check_factor("cyclic", low);
  return
      [rise = length_of("cyclic", up), fall = length_of("cyclic", down), low](std::int64_t done) {
        const std::int64_t at = done % (rise + fall);
        return low + (1 - low) * (at < rise ? share_of(at, rise) : 1 - share_of(at - rise, fall));
      };
}

}  // namespace ebb::schedule
