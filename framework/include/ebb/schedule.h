// Schedules for the learning rate.
#pragma once

#include <ebb/shape.h>

#include <cstdint>
#include <functional>

namespace ebb {

/// The factor on the learning rate once `steps` steps have been taken.
using RateSchedule = std::function<double(std::int64_t steps)>;

namespace schedule {

/// Rises in a straight line from `start` to 1 over `steps`. Then `after` begins, counting from 0.
RateSchedule warm_up(Integer steps, RateSchedule after = {}, double start = 0);
/// Falls by `factor` after every `period` steps.
RateSchedule step(Integer period, double factor = 0.1);
/// Falls from 1 to `end` along half a cosine over `steps`, and stays there.
RateSchedule cosine(Integer steps, double end = 0);
/// Rises from `low` to 1 in `up` steps and falls back in `down` steps, over and over.
RateSchedule cyclic(Integer up, Integer down, double low = 0);

}  // namespace schedule
}  // namespace ebb
