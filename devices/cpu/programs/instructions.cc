// What each opcode does to vectors, and the two loops that dispatch on it.
#include "devices/cpu/programs/instructions.h"

#include "devices/cpu/simd/eigen_math.h"
#include "devices/cpu/simd/vector_math.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// For functions too rare to be worth a vector form.
template <class V>
[[gnu::noinline]] V by_lanes(double (*function)(double, double), V a, V b) {
  for (int lane = 0; lane < lanes<ElementOf<V>>; ++lane) {
    a[lane] = static_cast<ElementOf<V>>(function(a[lane], b[lane]));
  }
  return a;
}

double complementary_erf(double x, double /*unused*/) { return ::erfc(x); }

/// Plain lgamma writes the sign to a global.
double log_gamma(double x, double /*unused*/) {
  int sign = 0;
  return ::lgamma_r(x, &sign);
}

template <class V>
EBB_INLINE V round_bf16(V x) {
  const auto bits = BitsOf<V>(x);
  return is_nan(x) ? x : V((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000U);
}

/// Beside 2^13 times the leading power of two, f32 values are as far apart as f16 values were.
template <class V>
EBB_INLINE V round_f16(V x) {
  const V size = abs(x), leading = V(BitsOf<V>(x) & 0x7F800000U);
  const V lift = greater_or_second(leading, all<V>(0x1p-14)) * 0x1p13F;
  const V overflow = all<V>(std::numeric_limits<double>::infinity());
  return with_sign_of(x, size >= 65520 ? overflow : abs((size + lift) - lift));
}

/// The very bits that its two instructions would give.
template <int pair, class V>
EBB_INLINE V compute_pair(V a, V b, V c) {
  constexpr int first = pair / TileProgram::Pair::seconds,
                second = pair % TileProgram::Pair::seconds;
  const V x = first == 0 ? a + b : first == 1 ? a - b : rounded(a * b);
  return second == 0 ? x + c : second == 1 ? x - c : second == 2 ? x * c : c - x;
}

template <class V, class Apply, int... pair>
EBB_INLINE void dispatch_pair(int chosen, const Apply& apply,
                              std::integer_sequence<int, pair...> /*all*/) {
  const auto apply_one = [&]<int one>() {
    apply([](V a, V b, V c) { return compute_pair<one>(a, b, c); });
  };
  (void)((chosen == pair && (apply_one.template operator()<pair>(), true)) || ...);
}

/// dispatch() for the opcodes that take integers too.
template <class V, class Apply>
EBB_INLINE void dispatch_exact(Opcode opcode, const Apply& apply) {
  const auto truth = [](Mask<V> mask) { return mask ? broadcast(ElementOf<V>{1}) : V{}; };
  switch (opcode) {
    case Opcode::subtract: return apply([](V a, V b) { return a - b; });
    case Opcode::less: return apply([=](V a, V b) { return truth(a < b); });
    case Opcode::less_equal: return apply([=](V a, V b) { return truth(a <= b); });
    case Opcode::equal: return apply([=](V a, V b) { return truth(a == b); });
    default: return apply([](V a, V b, V c) { return a != 0 ? b : c; });
  }
}

/// Calls apply(function), with the function of one, two or three vectors that `opcode` names.
template <class V, class Apply>
EBB_INLINE void dispatch(Opcode opcode, int pair, const Apply& apply) {
  using Pair = TileProgram::Pair;
  switch (opcode) {
    case Opcode::negate: return apply([](V a) { return -a; });
    case Opcode::abs: return apply([](V a) { return abs(a); });
    case Opcode::sqrt: return apply([](V a) { return square_root(a); });
    case Opcode::exp: return apply([](V a) { return exp(a); });
    case Opcode::expm1: return apply([](V a) { return expm1(a); });
    case Opcode::log: return apply([](V a) { return log(a); });
    case Opcode::log1p: return apply([](V a) { return log1p(a); });
    case Opcode::tanh: return apply([](V a) { return tanh(a); });
    case Opcode::sigmoid: return apply([](V a) { return sigmoid(a); });
    case Opcode::erf: return apply([](V a) { return erf(a); });
    case Opcode::sin: return apply([](V a) { return sin(a); });
    case Opcode::cos: return apply([](V a) { return cos(a); });
    case Opcode::floor: return apply([](V a) { return floor(a); });
    case Opcode::erfc: return apply([](V a) { return by_lanes(complementary_erf, a, a); });
    case Opcode::lgamma: return apply([](V a) { return by_lanes(log_gamma, a, a); });
    case Opcode::add: return apply([](V a, V b) { return a + b; });
    case Opcode::subtract: return dispatch_exact<V>(Opcode::subtract, apply);
    case Opcode::multiply: return apply([](V a, V b) { return a * b; });
    case Opcode::divide: return apply([](V a, V b) { return a / b; });
    case Opcode::pow: return apply([](V a, V b) { return pow(a, b); });
    case Opcode::atan2: return apply([](V a, V b) { return by_lanes(::atan2, a, b); });
    case Opcode::fmod: return apply([](V a, V b) { return by_lanes(::fmod, a, b); });
    case Opcode::minimum: return apply([](V a, V b) { return minimum(a, b); });
    case Opcode::maximum: return apply([](V a, V b) { return maximum(a, b); });
    case Opcode::less:
    case Opcode::less_equal:
    case Opcode::equal:
    case Opcode::select: return dispatch_exact<V>(opcode, apply);
    case Opcode::round_bf16: return apply([](V a) { return round_bf16(a); });
    case Opcode::round_f16: return apply([](V a) { return round_f16(a); });
    case Pair::opcode:
      return dispatch_pair<V>(pair, apply,
                              std::make_integer_sequence<int, Pair::firsts * Pair::seconds>{});
    case Opcode::constant: return;
  }
}

/// Passes a function as many arguments as it takes.
template <class V, class Function>
EBB_INLINE V call(const Function& function, V a, V b, V c) {
  if constexpr (std::is_invocable_v<Function, V>) {
    return function(a);
  } else if constexpr (std::is_invocable_v<Function, V, V>) {
    return function(a, b);
  } else {
    return function(a, b, c);
  }
}

}  // namespace

template <class T>
[[gnu::flatten]] void run_steps(const TileProgram& program, T* const* places, Index size) {
  for (int i = 0; i < program.step_count; ++i) {
    const TileProgram::Step& step = program.steps[i];
    const T *a = places[step.a], *b = places[step.b], *c = places[step.c];
    T* result = places[step.result];
    const auto apply = [=](const auto& function) {
      const auto at = [&](Index j) {
        return call(function, load(a + j), load(b + j), load(c + j));
      };
      Index j = 0;
      for (; j + 2 * lanes<T> <= size; j += 2 * lanes<T>) {
        const Vector<T> first = at(j), second = at(j + lanes<T>);
        store(result + j, first);
        store(result + j + lanes<T>, second);
      }
      if (j < size) store(result + j, at(j));
    };
    if constexpr (std::is_floating_point_v<T>) {
      dispatch<Vector<T>>(step.opcode, step.pair, apply);
    } else {
      dispatch_exact<Vector<T>>(step.opcode, apply);
    }
  }
}

template <class T>
[[gnu::flatten]] void run_by_vectors(const TileProgram& program, void* const* operands) {
  Vector<T> places[TileProgram::max_places];
  for (int i = 0; i < program.constant_count; ++i) {
    places[program.input_count + i] = broadcast(static_cast<T>(program.constants[i]));
  }
  for (Index start = 0; start < program.extents[1]; start += lanes<T>) {
    const Index count = program.extents[1] - start;
    for (int i = 0; i < program.input_count; ++i) {
      const T* input = static_cast<const T*>(operands[i]);
      places[i] = program.stride(i, 1) == 0 ? broadcast(*input) : load(input + start, count);
    }
    for (int i = 0; i < program.step_count; ++i) {
      const TileProgram::Step& step = program.steps[i];
      const auto apply = [&](const auto& function) {
        places[step.result] = call(function, places[step.a], places[step.b], places[step.c]);
      };
      // For the commonest opcodes, a test is cheaper than the jump through a table.
      if (step.opcode == Opcode::multiply) {
        dispatch<Vector<T>>(Opcode::multiply, 0, apply);
      } else if (step.opcode == Opcode::add) {
        dispatch<Vector<T>>(Opcode::add, 0, apply);
      } else if (step.opcode == Opcode::subtract) {
        dispatch<Vector<T>>(Opcode::subtract, 0, apply);
      } else {
        dispatch<Vector<T>>(step.opcode, step.pair, apply);
      }
    }
    for (int i = program.input_count; i < program.operand_count; ++i) {
      store(static_cast<T*>(operands[i]) + start, places[program.operands[i].place], count);
    }
  }
}

template void run_steps(const TileProgram&, float* const*, Index);
template void run_steps(const TileProgram&, double* const*, Index);
template void run_steps(const TileProgram&, std::int64_t* const*, Index);
template void run_by_vectors<float>(const TileProgram&, void* const*);
template void run_by_vectors<double>(const TileProgram&, void* const*);

}  // namespace ebb::detail::EBB_ISA
