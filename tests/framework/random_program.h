// A seeded random program, run in step on the oracle and on one graph for each set of passes.
#pragma once

#include <random>

#include "tests/framework/expectations.h"
#include "tests/framework/oracle.h"

namespace ebb::test {

class RandomProgram {
 public:
  RandomProgram(const Context& context, unsigned seed);

  /// Clears the graphs and runs the program on new data. With a `twist`, one choice along the way
  /// differs, which gives a look-alike that must not get the same plans.
  void run(bool twist);
  /// Of the graph with all passes.
  GraphStatistics statistics() const { return lanes_[0].graph.statistics(); }

 private:
  using Array = Oracle::Array;
  using Kind = Oracle::Kind;
  using Id = Oracle::Id;
  using Exprs = std::vector<Expr>;

  struct Lane {
    Model model;
    Graph graph;
    SGD optimizer;
    std::vector<Parameter> parameters = {};
    std::vector<Mark> marks = {};
  };
  struct Value {
    Array expected;
    Exprs lanes;
    const Shape& shape() const { return expected.shape; }
  };
  struct Weight {
    Shape shape;
    Numbers values = {}, gradient = {};
    bool trainable = true;
  };
  /// A use of a weight while it was trainable.
  struct Use {
    std::size_t weight;
    Array leaves;
  };

  std::int64_t choose(std::int64_t count);
  Numbers draw(const Shape& shape);
  const Device& any_device();

  // Expressions (random_expressions.cc).
  Value record(const Array& expected, const std::function<Expr(std::size_t lane)>& make);
  Value record(const Array& expected, const Value& x, const std::function<Expr(Expr)>& make);
  Value record(const Array& expected, const Value& a, const Value& b,
               const std::function<Expr(Expr, Expr)>& make);
  Value input(const Shape& shape);
  Value parameter(std::size_t weight);
  Value any();
  Value shaped(const Shape& shape);
  Value unary(const Value& x);
  Value binary(const Value& a);
  Value chain(Value x);
  Value view(const Value& x);
  Value join(const Value& a);
  Value reduce(const Value& x);
  Value product(const Value& x);
  Value image();
  Value drop(const Value& x);
  Value scalar(const Value& x);
  Value expression();

  // What is done with them (random_program.cc).
  bool attempt(const std::function<void(std::size_t lane)>& action);
  void compare(const Numbers& actual, const Numbers& expected) const;
  void read(const Value& x);
  void differentiate();
  void backward();
  void step();
  void set_weight(std::size_t weight);
  void revert();
  void clear();
  void act();

  Context context_;
  unsigned seed_;
  DType dtype_;
  std::mt19937 structure_, data_;
  int until_twist_ = -1;
  bool updated_ = false, differentiated_ = false;  ///< since the last clear
  Oracle oracle_;
  std::vector<Weight> weights_;
  std::vector<Lane> lanes_;
  std::vector<Value> values_;
  std::vector<Use> uses_;
  std::vector<std::size_t> marks_;  ///< how many values there were
};

}  // namespace ebb::test
