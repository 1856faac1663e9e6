// Reading a data set in MNIST's four files, and making batches of it.
#include "mnist.h"

#include <algorithm>
#include <filesystem>

namespace example {
namespace {

/// Copies of MNIST differ in one dash or dot.
std::string find_file(const std::string& folder, const std::string& name, const std::string& kind) {
  const std::filesystem::path base(folder);
  for (const char separator : {'-', '.'}) {
    for (const char* ending : {"", ".gz"}) {
      std::filesystem::path path = base / name;
      ((path += separator) += kind) += ending;
      if (std::filesystem::is_regular_file(path)) return path;
    }
  }
  throw ebb::Error("there is no " + name + '-' + kind + "[.gz] in " + folder +
                   "; install dataset-fashion-mnist, or give the data's folder with --data");
}

}  // namespace

Mnist::Mnist(const std::string& folder, const std::string& part) {
  const std::string image_file = find_file(folder, part + "-images", "idx3-ubyte");
  const std::string label_file = find_file(folder, part + "-labels", "idx1-ubyte");
  auto images = ebb::read_idx<std::uint8_t>(image_file);
  auto labels = ebb::read_idx<int>(label_file);
  if (labels.values.empty() || labels.shape.rank() != 1 ||
      images.shape != ebb::Shape{labels.values.size(), side, side}) {
    throw ebb::Error("needs images [N, 28, 28] and labels [N], but " + image_file + " is " +
                     to_string(images.shape) + " and " + label_file + " is " +
                     to_string(labels.shape));
  }
  if (std::ranges::any_of(labels.values, [](int label) { return label < 0 || label > 9; })) {
    throw ebb::Error(label_file + " has a label that is not from 0 to 9");
  }
  pixels_ = std::move(images.values);
  labels_ = std::move(labels.values);
}

ebb::Expr Mnist::images(ebb::Graph& graph, std::span<const std::size_t> samples) const {
  std::vector<std::uint8_t> batch;
  batch.reserve(samples.size() * side * side);
  for (const std::size_t sample : samples) {
    const auto image = std::span(pixels_).subspan(sample * side * side, side * side);
    batch.insert(batch.end(), image.begin(), image.end());
  }
  const ebb::Expr bytes = graph.input({samples.size(), 1, side, side}, batch);
  return (cast(bytes, ebb::DType::f32) - mean) / deviation;
}

ebb::Expr Mnist::labels(ebb::Graph& graph, std::span<const std::size_t> samples) const {
  std::vector<int> batch;
  batch.reserve(samples.size());
  for (const std::size_t sample : samples) batch.push_back(labels_[sample]);
  return graph.input({samples.size()}, batch);
}

}  // namespace example
