// The opcodes' formulas on vectors, and the two loops that dispatch to them.
#include "devices/cpu/programs/instructions.h"

#include "devices/base/half.h"
#include "devices/cpu/simd/rare_math.h"

namespace ebb::detail::EBB_ISA {
namespace {

template <class V>
EBB_INLINE V truth(Mask<V> condition) {
  return condition ? broadcast(ElementOf<V>{1}) : V{};
}
template <class V>
EBB_INLINE V round_bf16(V a) {
  return nearest_bf16<V, BitsOf<V>>(a);
}
template <class V>
EBB_INLINE V round_f16(V a) {
  return nearest_f16<V, BitsOf<V>>(a);
}

using Integers = Vector<std::int64_t>;

template <class V>
EBB_INLINE V wrapping(V a) {
  return a;
}
template <class V>
EBB_INLINE V divide(V a, V b) {
  return a / b;
}

using EBB_ISA::abs, EBB_ISA::fmod, EBB_ISA::pow;

EBB_INLINE BitsOf<Integers> wrapping(Integers a) { return BitsOf<Integers>(a); }
EBB_INLINE Integers abs(Integers a) { return a < 0 ? Integers(-wrapping(a)) : a; }
EBB_INLINE Integers divide(Integers a, Integers b) {
  return generate<std::int64_t>([=](int i) { return whole_quotient(a[i], b[i]); });
}
EBB_INLINE Integers fmod(Integers a, Integers b) {
  return generate<std::int64_t>([=](int i) { return whole_rest(a[i], b[i]); });
}
EBB_INLINE Integers pow(Integers a, Integers b) {
  return generate<std::int64_t>([=](int i) { return whole_power(a[i], b[i]); });
}

/// Gives the very bits that the pair's two instructions would.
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
    apply([](V a, V b, V c) { return compute_pair<one>(a, b, c); }, true);
  };
  (void)((chosen == pair && (apply_one.template operator()<pair>(), true)) || ...);
}

/// Calls apply(function, is cheap), with the opcode's formula as a function of three vectors.
template <class T, class Apply>
EBB_INLINE void dispatch(Opcode opcode, int pair, const Apply& apply) {
  using Pair = TileProgram::Pair;
  constexpr bool floating = std::is_floating_point_v<ElementOf<T>>;
  switch (opcode) {
#define EBB_ROW(name, arity, takes_integers, is_cheap, formula)                           \
  case Opcode::name:                                                                      \
    if constexpr (floating || (takes_integers)) {                                         \
      apply([](T a, [[maybe_unused]] T b, [[maybe_unused]] T c) -> T { return formula; }, \
            is_cheap);                                                                    \
    }                                                                                     \
    return;
    EBB_OPCODES(EBB_ROW)
#undef EBB_ROW
    case Pair::opcode:
      if constexpr (floating) {
        dispatch_pair<T>(pair, apply,
                         std::make_integer_sequence<int, Pair::firsts * Pair::seconds>{});
      }
      return;
    case TileProgram::power_of_two:
      if constexpr (floating) apply([](T a, T /*b*/, T /*c*/) { return exp2(a); }, false);
      return;
    default: return;
  }
}

// Without masks, a part of a vector takes too much code to repeat for each opcode.
#if defined(__AVX512F__)
#define EBB_PARTIAL EBB_INLINE
#else
#define EBB_PARTIAL [[gnu::noinline]]
#endif
template <class T>
[[gnu::pure]] EBB_PARTIAL Vector<T> load_part(const T* from, Index count) {
  return load(from, count);
}
template <class T>
EBB_PARTIAL void store_part(T* to, Vector<T> value, Index count) {
  store(to, value, count);
}
#undef EBB_PARTIAL

}  // namespace

template <class T>
[[gnu::flatten]] void run_steps(const TileProgram& program, T* const* places, Index size) {
  for (int i = 0; i < program.step_count; ++i) {
    const TileProgram::Step& step = program.steps[i];
    const T *a = places[step.a], *b = places[step.b], *c = places[step.c];
    T* result = places[step.result];
    const auto apply = [=](const auto& function, bool is_cheap) {
      const auto at = [&](Index j) { return function(load(a + j), load(b + j), load(c + j)); };
      Index j = 0;
      // With no operand in memory, a long formula's constants leave Arm no room for two vectors.
      if (is_arm && !is_cheap) {
        for (; j + lanes<T> <= size; j += lanes<T>) store(result + j, at(j));
      } else {
        for (; j + 2 * lanes<T> <= size; j += 2 * lanes<T>) {
          const Vector<T> first = at(j), second = at(j + lanes<T>);
          store(result + j, first);
          store(result + j + lanes<T>, second);
        }
      }
      for (; j < size; j += lanes<T>) {
        const Index rest = size - j;
        store_part(result + j,
                   function(load_part(a + j, rest), load_part(b + j, rest), load_part(c + j, rest)),
                   rest);
      }
    };
    dispatch<Vector<T>>(step.opcode, step.pair, apply);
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
      const auto apply = [&](const auto& function, bool /*is_cheap*/) {
        places[step.result] = function(places[step.a], places[step.b], places[step.c]);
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
