// Fashion-MNIST, or any data set in MNIST's four files.
#pragma once

#include <ebb/ebb.h>

#include <span>
#include <string>
#include <vector>

namespace example {

class Mnist {
 public:
  static constexpr std::int64_t side = 28;
  static constexpr double mean = 72.9, deviation = 90.0;  ///< of Fashion-MNIST's training pixels

  /// `part` is "train" or "t10k". The files may be plain or gzip.
  Mnist(const std::string& folder, const std::string& part);

  std::size_t size() const { return labels_.size(); }
  int label(std::size_t sample) const { return labels_[sample]; }

  /// [samples, 1, 28, 28], scaled to about mean 0 and deviation 1.
  ebb::Expr images(ebb::Graph& graph, std::span<const std::size_t> samples) const;
  /// [samples].
  ebb::Expr labels(ebb::Graph& graph, std::span<const std::size_t> samples) const;

 private:
  std::vector<std::uint8_t> pixels_;
  std::vector<int> labels_;
};

}  // namespace example
