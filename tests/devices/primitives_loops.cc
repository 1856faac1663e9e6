// Conformance of loops, whole and stepwise, with a reference that takes one row at a time.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <thread>

#include "devices/base/philox.h"
#include "tests/devices/primitives_rig.h"

namespace ebb::test {
namespace {

using Counts = std::vector<std::int64_t>;

/// Columns from `offset` on, of an array with `pitch` of them. A pitch of 0 shares one row.
struct Slice {
  std::size_t array = 0;
  std::int64_t pitch = 0, offset = 0;
  /// If not empty, row i is read from this row of the array, through a table.
  Counts sources = {};
  bool random = false;  ///< the array holds a RandomStream for each row

  Slice from(std::int64_t column) const { return {array, pitch, offset + column, sources}; }
  Slice at(const Counts& rows) const { return {array, pitch, offset, rows}; }
};

/// An elementwise statement's values for one point: inputs in, outputs out.
struct Formula {
  List<Instruction> code;  ///< follows a load of each input
  std::vector<std::uint8_t> results;
  std::function<Values(const Values&)> reference;
};

const Formula copy{{}, {0}, [](const Values& x) { return x; }};
const Formula squash{{{Opcode::add, 0, 1}, {Opcode::tanh, 2}}, {3}, [](const Values& x) {
                       return Values{std::tanh(x[0] + x[1])};
                     }};
/// From a gate, a candidate, an input and an old memory, a new memory and an output.
const Formula gates{{{Opcode::sigmoid, 0},
                     {Opcode::add, 1, 2},
                     {Opcode::multiply, 4, 3},
                     {Opcode::tanh, 5},
                     {Opcode::add, 6, 7},
                     {Opcode::tanh, 8}},
                    {8, 9},
                    [](const Values& x) {
                      const double memory = x[3] / (1 + std::exp(-x[0])) + std::tanh(x[1] + x[2]);
                      return Values{memory, std::tanh(memory)};
                    }};

/// A loop, its arrays, and what each statement does to one row of them in float64.
class Recurrence {
 public:
  Recurrence(DType dtype, const Counts& counts, bool descending) : dtype_(dtype) {
    for (const std::int64_t count : counts) loop_.rows += count;
    std::int64_t done = 0;
    for (const std::int64_t count : counts) {
      loop_.levels.push_back({descending ? loop_.rows - done - count : done, count});
      done += count;
    }
  }

  /// One row more than the loop has: the last is a state to start from.
  Slice array(std::int64_t width) { return {add((loop_.rows + 1) * width, 1), width}; }
  Slice shared(std::int64_t count, double scale = 1) { return {add(count, scale)}; }
  Slice streams() {
    Values words(2 * loop_.rows);
    for (double& word : words) word = static_cast<double>(random_.integer(0, 1LL << 50));
    arrays_.push_back({DType::i64, words});
    return {.array = arrays_.size() - 1, .random = true};
  }

  /// For each row, one from an earlier level, mostly the last; or the state to start from.
  Counts earlier_rows() {
    Counts sources(loop_.rows, loop_.rows);
    for (std::int64_t index = 1; index < std::ssize(loop_.levels); ++index) {
      for (std::int64_t row = 0; row < loop_.levels[index].count; ++row) {
        const auto& from =
            loop_.levels[random_.one_in(4) ? random_.integer(0, index - 1) : index - 1];
        sources[loop_.levels[index].first + row] = from.first + random_.integer(0, from.count - 1);
      }
    }
    return sources;
  }

  void map(std::int64_t width, const Formula& formula, const std::vector<Slice>& inputs,
           const std::vector<Slice>& outputs) {
    Program statement;
    statement.compute = dtype_;
    statement.extents = width > 1 ? Shape{loop_.rows, width} : Shape{loop_.rows};
    for (const Slice& in : inputs) {
      const Access access = in.random            ? Access::random_rows
                            : in.sources.empty() ? Access::direct
                                                 : Access::table;
      statement.code.push_back({Opcode::load, static_cast<std::uint8_t>(statement.inputs.size())});
      statement.inputs.push_back(
          {dtype_, access, {access == Access::direct ? in.pitch : 0, width > 1}});
    }
    statement.code.insert(statement.code.end(), formula.code.begin(), formula.code.end());
    for (const Slice& out : outputs) {
      const bool in_place = out.array == inputs[0].array && inputs[0].sources.empty();
      statement.outputs.push_back({dtype_,
                                   formula.results[statement.outputs.size()],
                                   static_cast<std::int8_t>(in_place ? 0 : -1),
                                   {out.pitch, width > 1}});
    }
    operands_.insert(operands_.end(), inputs.begin(), inputs.end());
    append(statement, outputs, [=, this](std::int64_t row) {
      Values x(inputs.size());
      for (std::int64_t column = 0; column < width; ++column) {
        for (std::size_t i = 0; i < x.size(); ++i) x[i] = load(inputs[i], row, column);
        const Values y = formula.reference(x);
        for (std::size_t i = 0; i < outputs.size(); ++i) at(outputs[i], row)[column] = y[i];
      }
    });
  }

  /// Each row is `m` rows of the product, or one of a batch with a matrix of its own.
  struct Form {
    bool transposed = false, accumulate = false, batched = false;
    std::int64_t m = 1;
  };
  void multiply(const Slice& a, std::int64_t k, const Slice& c, std::int64_t n, Form form) {
    const std::int64_t pitch = form.transposed ? k : n;
    const Slice b = {add(k * n * (form.batched ? loop_.rows : 1), 1 / std::sqrt(k)),
                     form.batched ? k * n : 0};
    const Product statement{dtype_,
                            form.batched ? loop_.rows : 1,
                            form.batched ? form.m : form.m * loop_.rows,
                            n,
                            k,
                            {false, a.pitch / form.m, form.batched ? a.pitch : 0},
                            {form.transposed, pitch, b.pitch},
                            {false, c.pitch / form.m, form.batched ? c.pitch : 0},
                            form.accumulate,
                            a.offset % 4 == 0 && c.offset % 4 == 0};
    append(statement, {a, b, c}, [=, this](std::int64_t row) {
      for (std::int64_t i = 0; i < form.m * n; ++i) {
        const double* left = at(a, row) + i / n * statement.a.pitch;
        const double* right = at(b, row) + i % n * (form.transposed ? k : 1);
        double& result = at(c, row)[i / n * statement.c.pitch + i % n];
        double sum = form.accumulate ? result : 0;
        for (std::int64_t l = 0; l < k; ++l) sum += left[l] * right[form.transposed ? l : l * n];
        result = sum;
      }
    });
  }

  void largest(const Slice& x, const Slice& y) {
    append(Reduction{Reduction::Kind::max, dtype_, loop_.rows, x.pitch, 1}, {x, y},
           [=, this](std::int64_t row) {
             *at(y, row) = *std::max_element(at(x, row), at(x, row) + x.pitch);
           });
  }

  void softmax(const Slice& x, const Slice& y) {
    append(Softmax{dtype_, false, loop_.rows, x.pitch}, {x, y}, [=, this](std::int64_t row) {
      double total = 0;
      for (std::int64_t i = 0; i < x.pitch; ++i) total += std::exp(at(x, row)[i]);
      for (std::int64_t i = 0; i < x.pitch; ++i) at(y, row)[i] = std::exp(at(x, row)[i]) / total;
    });
  }

  /// Picks one element of each row of `whole`, or one row of it if it is shared.
  void gather(const Slice& whole, std::int64_t length, const Slice& picked) {
    Values indices(loop_.rows);
    for (double& index : indices) index = static_cast<double>(random_.integer(0, length - 1));
    arrays_.push_back({DType::i32, indices});
    const std::int64_t outer = whole.pitch == 0 ? 1 : loop_.rows;
    append(Indexing{Indexing::Kind::gather, dtype_, DType::i32, outer, length, picked.pitch,
                    loop_.rows / outer},
           {whole, {arrays_.size() - 1}, picked}, [=, this](std::int64_t row) {
             const auto index = static_cast<std::int64_t>(indices[row]);
             std::copy_n(at(whole, row) + index * picked.pitch, picked.pitch, at(picked, row));
           });
  }

  void check(Rig& rig, const std::string& name) {
    before_ = arrays_;
    for (const Loop::Level& level : loop_.levels) {
      for (std::int64_t row = level.first; row < level.first + level.count; ++row) {
        for (const auto& reference : references_) reference(row);
      }
    }
    const std::string description = fmt::format("{} in {}, {} rows in {} levels", name, dtype_,
                                                loop_.rows, loop_.levels.size());
    const Scratch none = [](std::size_t) { return nullptr; };
    rig.check(description + ", stepwise", [&](Target& target) {
      return run(target, *stepwise_loop(target.backend(), loop_, none));
    });
    rig.check(description + ", whole", [&](Target& target) {
      const auto kernel = target.backend().prepare_loop(loop_, none);
      return kernel ? run_every_form(target, *kernel) : "";
    });
  }

 private:
  struct Array {
    DType dtype;
    Values values;
  };

  std::size_t add(std::int64_t count, double scale) {
    arrays_.push_back({dtype_, random_.values(dtype_, count, -scale, scale)});
    return arrays_.size() - 1;
  }
  void append(const Loop::Statement& statement, const std::vector<Slice>& operands,
              std::function<void(std::int64_t)> reference) {
    loop_.statements.push_back(statement);
    operands_.insert(operands_.end(), operands.begin(), operands.end());
    references_.push_back(std::move(reference));
  }

  double* at(const Slice& slice, std::int64_t row) {
    if (!slice.sources.empty()) row = slice.sources[row];
    return &arrays_[slice.array].values[row * slice.pitch + slice.offset];
  }
  double load(const Slice& slice, std::int64_t row, std::int64_t column) {
    if (!slice.random) return at(slice, row)[column];
    const double* words = &arrays_[slice.array].values[2 * row];
    return uniform_at({std::uint64_t(words[0]), std::uint64_t(words[1])}, column);
  }

  void* place(Target& target, const Slice& slice, std::byte* array) const {
    array += slice.offset * size_of(dtype_);
    if (slice.sources.empty()) return array;
    Bytes table(slice.sources.size() * sizeof(void*));
    for (std::size_t row = 0; row < slice.sources.size(); ++row) {
      const std::byte* address = array + slice.sources[row] * slice.pitch * size_of(dtype_);
      std::memcpy(&table[row * sizeof(void*)], &address, sizeof(void*));
    }
    return target.place(table);
  }

  /// With `bits`, the arrays must also end as they did when it was last passed.
  std::string run(Target& target, Kernel& kernel, std::vector<Bytes>* bits = nullptr,
                  bool replayed = false) const {
    target.clear();
    std::vector<std::byte*> arrays;
    for (const Array& array : before_) {
      arrays.push_back(target.place(encode(array.dtype, array.values)));
    }
    std::vector<void*> pointers;
    for (const Slice& slice : operands_) {
      pointers.push_back(place(target, slice, arrays[slice.array]));
    }
    std::byte* workspace = target.place(Bytes(kernel.workspace_bytes(), std::byte{0xFF}));
    const Backend::Use use(target.backend());
    const auto work = [&] { kernel.run(pointers.data(), workspace); };
    const auto replay = replayed ? target.backend().capture(work) : nullptr;
    if (replayed && !replay) return "it cannot be captured";
    replayed ? replay->launch() : work();

    target.fetch(workspace, kernel.workspace_bytes());
    for (std::size_t index = 0; index < arrays.size(); ++index) {
      const auto& [dtype, values] = arrays_[index];
      const Bytes bytes = target.fetch(arrays[index], values.size() * size_of(dtype));
      // Values stay near 1, and each level damps the errors of those before it.
      const std::string problem = compare(decode(dtype, bytes), values, {128 * epsilon(dtype_)});
      if (!problem.empty()) return fmt::format("array {}: {}", index, problem);
      if (bits == nullptr) continue;
      if (bits->size() == index) bits->push_back(bytes);
      if ((*bits)[index] != bytes) return fmt::format("array {} varies from run to run", index);
    }
    return {};
  }

  std::string run_every_form(Target& target, Kernel& kernel) const {
    if (std::string problem = run(target, kernel); !problem.empty()) return problem;
    while (!kernel.settled()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    std::vector<Bytes> bits;
    for (const bool replayed : {false, target.backend().can_capture()}) {
      const std::string problem = run(target, kernel, &bits, replayed);
      if (!problem.empty()) return "once settled: " + problem;
    }
    return {};
  }

  DType dtype_;
  Random random_{21};
  Loop loop_;
  std::vector<Array> arrays_, before_;
  std::vector<Slice> operands_;
  std::vector<std::function<void(std::int64_t)>> references_;
};

/// Like an LSTM with one child, and like a Tree-LSTM with two.
void check_forward(Rig& rig, DType dtype, const Counts& counts, std::int64_t width, int children) {
  Recurrence loop(dtype, counts, false);
  const std::int64_t depth = children * width, wide = (3 + children) * width;
  const Slice h = loop.array(width), c = loop.array(width), x = loop.array(wide);
  const Slice joined = loop.array(depth), sums = loop.array(wide);
  Counts sources;
  for (int child = 0; child < children; ++child) {
    sources = loop.earlier_rows();
    loop.map(width, copy, {h.at(sources)}, {joined.from(child * width)});
  }
  loop.multiply(joined, depth, sums, wide, {.transposed = true});
  loop.map(width, gates, {sums, sums.from(wide - width), x.from(width), c.at(sources)}, {c, h});
  loop.check(rig, fmt::format("forward, {} children of width {}", children, width));
}

void check_backward(Rig& rig, DType dtype, const Counts& counts, std::int64_t width, int children) {
  Recurrence loop(dtype, Counts(counts.rbegin(), counts.rend()), true);
  const std::int64_t depth = children * width, wide = (3 + children) * width;
  const Slice joined = loop.array(depth), sums = loop.array(wide), x = loop.array(wide);
  for (std::int64_t column = 0; column < wide; column += width) {
    const Slice parent = joined.from(column % depth).at(loop.earlier_rows());
    loop.map(width, squash, {parent, x.from(column)}, {sums.from(column)});
  }
  loop.multiply(sums, wide, joined, depth, {});
  loop.check(rig, fmt::format("backward, {} children of width {}", children, width));
}

void check_both_ways(Rig& rig, DType dtype, const Counts& counts, std::int64_t width,
                     int children) {
  check_forward(rig, dtype, counts, width, children);
  check_backward(rig, dtype, counts, width, children);
}

}  // namespace

TEST_ON_BACKENDS("loops: sequences run forward and backward") {
  const Counts counts{32, 32, 31, 27, 20, 17, 9, 8, 5, 4, 3, 2, 1, 1};
  check_both_ways(rig, DType::f32, counts, 128, 1);
  check_both_ways(rig, DType::f64, counts, 64, 1);
}

TEST_ON_BACKENDS("loops: trees read any earlier level") {
  check_both_ways(rig, DType::f32, {200, 91, 47, 1, 13, 6, 2, 1}, 128, 2);
  check_both_ways(rig, DType::f64, {50, 9, 3, 1}, 101, 2);
}

TEST_ON_BACKENDS("loops: any width will do") {
  for (const int width : {1, 3, 37, 301}) {
    check_both_ways(rig, DType::f32, {5, 1, 7, 2, 2, 1}, width, 1);
  }
}

TEST_ON_BACKENDS("loops: levels may be very wide or very many") {
  check_both_ways(rig, DType::f32, {3001, 1, 1500, 133}, 12, 2);
  check_both_ways(rig, DType::f32, Counts(2500, 1), 12, 2);
  check_both_ways(rig, DType::f32, Counts(1100, 3), 12, 2);
}

TEST_ON_BACKENDS("loops: products chain, accumulate and take several rows for each call") {
  for (const std::int64_t width : {6, 200}) {
    Recurrence loop(DType::f32, {9, 4, 11, 1}, true);
    const Slice h = loop.array(3 * width), x = loop.array(3 * width), y = loop.array(3 * width + 3);
    loop.map(3 * width, squash, {h.at(loop.earlier_rows()), loop.streams()}, {x});
    loop.multiply(x, width, y.from(1), width, {.accumulate = true, .m = 3});
    loop.multiply(y.from(2), 2 * width, h, 3 * width, {.transposed = true});
    loop.multiply(x, width, h.from(width), width, {.transposed = true, .accumulate = true});
    loop.map(3 * width, squash, {h, loop.shared(3 * width)}, {h});
    loop.check(rig, fmt::format("three products of width {}", width));
  }
}

TEST_ON_BACKENDS("loops: a wide elementwise statement need not be aligned") {
  for (const std::int64_t shift : {0, 1}) {
    Recurrence loop(DType::f32, {4, 300, 2}, false);
    const Slice h = loop.array(1204), x = loop.array(1204);
    loop.map(1200, squash, {h.at(loop.earlier_rows()), x.from(shift)}, {h});
    loop.check(rig, fmt::format("one statement, shifted by {}", shift));
  }
}

TEST_ON_BACKENDS("loops: every kind of statement can take part") {
  for (const DType dtype : real_types) {
    Recurrence loop(dtype, {6, 1, 40, 3}, dtype == DType::f64);
    const Slice h = loop.array(10), x = loop.array(10), scores = loop.array(14);
    const Slice weights = loop.array(14), top = loop.array(1), picked = loop.array(1);
    loop.gather(loop.shared(50), 5, x);
    loop.map(10, squash, {x, h.at(loop.earlier_rows())}, {x});
    loop.multiply(x, 5, scores, 7, {.batched = true, .m = 2});
    loop.softmax(scores, weights);
    loop.largest(scores, top);
    loop.gather(weights, 14, picked);
    loop.map(1, squash, {picked, top.at(loop.earlier_rows())}, {picked});
    loop.multiply(weights, 14, h, 10, {});
    loop.check(rig, "every kind of statement");
  }
}

}  // namespace ebb::test
