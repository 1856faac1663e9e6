// A file of torch.save is a pickle whose tensors are views of storages. Those are members of a zip
// archive, or in the older form follow the pickle.
#include "framework/formats/pytorch_file.h"

#include <cstring>
#include <filesystem>
#include <set>

#include "framework/files/byte_stream.h"
#include "framework/files/fields.h"
#include "framework/formats/pickle.h"
#include "framework/formats/strided.h"

namespace ebb::detail {
namespace {

/// The pickled number that opens the older form.
constexpr std::string_view pytorch_magic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

struct TorchType {
  std::string_view storage, dtype, safetensors_name;
  std::size_t bytes;
};

constexpr auto torch_types = std::to_array<TorchType>({
    {"FloatStorage", "float32", "F32", 4},
    {"DoubleStorage", "float64", "F64", 8},
    {"HalfStorage", "float16", "F16", 2},
    {"BFloat16Storage", "bfloat16", "BF16", 2},
    {"LongStorage", "int64", "I64", 8},
    {"IntStorage", "int32", "I32", 4},
    {"ShortStorage", "int16", "I16", 2},
    {"CharStorage", "int8", "I8", 1},
    {"ByteStorage", "uint8", "U8", 1},
    {"BoolStorage", "bool", "BOOL", 1},
    {"UntypedStorage", "uint8", "U8", 1},
    {"ComplexFloatStorage", "complex64", "", 8},
    {"ComplexDoubleStorage", "complex128", "", 16},
    {"", "uint16", "U16", 2},
    {"", "uint32", "U32", 4},
    {"", "uint64", "U64", 8},
    {"", "float8_e4m3fn", "F8_E4M3", 1},
    {"", "float8_e5m2", "F8_E5M2", 1},
    {"", "float8_e4m3fnuz", "F8_E4M3FNUZ", 1},
    {"", "float8_e5m2fnuz", "F8_E5M2FNUZ", 1},
});

/// Null if the name is that of no known class of storage, nor dtype.
const TorchType* torch_type(const Pickled& name) {
  const std::string_view last = std::string_view(name.text).substr(name.text.rfind('.') + 1);
  for (const TorchType& type : torch_types) {
    if (!last.empty() && (last == type.storage || last == type.dtype)) return &type;
  }
  return nullptr;
}

const Pickled& item_of(const Pickled& value, std::size_t index) {
  if (index >= value.items.size()) fail("its pickle is damaged");
  return *value.items[index];
}

std::int64_t count_in(const Pickled& value) {
  if (value.kind != Pickled::Kind::integer || value.integer < 0) fail("a size is not a count");
  return value.integer;
}

std::vector<std::int64_t> counts_in(const Pickled& list) {
  std::vector<std::int64_t> counts;
  for (const Pickled* item : list.items) counts.push_back(count_in(*item));
  return counts;
}

using Storages = std::map<std::string, SummedRange>;

class TensorFinder {
 public:
  TensorFinder(const InputFile& file, const Storages& storages)
      : file_(file), storages_(storages) {}

  std::vector<StoredTensor> find_in(const Pickled& root) {
    visit(root, "", 0);
    if (tensors_.empty() && root.kind == Pickled::Kind::call && root.items.size() == 2 &&
        root.items[0]->text != "collections.OrderedDict") {
      fail("it holds an object of the class {}; save its state_dict() instead",
           excerpt(root.items[0]->text));
    }
    return std::move(tensors_);
  }

 private:
  void visit(const Pickled& value, const std::string& name, int depth) {
    using enum Pickled::Kind;
    // Shared and circular values could make a small file take any time.
    work_ += 1 + name.size();
    if (depth > 64 ||
        work_ > (1 << 20) + 64 * std::min(file_.regular_size(), std::uint64_t{1} << 22))
      fail("its values are nested too deep, or contain each other too often");
    const auto visit_part = [&](const Pickled& part, const std::string& key) {
      visit(part, name.empty() ? key : name + '.' + key, depth + 1);
    };
    if (value.kind == list) {
      for (std::size_t i = 0; i < value.items.size(); ++i)
        visit_part(*value.items[i], std::to_string(i));
    }
    if (value.kind != dictionary && value.kind != call) return;
    if (value.kind == call) visit_call(value.items[0]->text, *value.items[1], name, depth);
    for (std::size_t i = value.kind == call ? 2 : 0; i < value.items.size(); i += 2) {
      const Pickled& key = *value.items[i];
      visit_part(*value.items[i + 1], key.kind == integer ? std::to_string(key.integer) : key.text);
    }
  }

  void visit_call(std::string_view function, const Pickled& arguments, const std::string& name,
                  int depth) {
    if (function.starts_with("torch._utils._rebuild_parameter"))
      return visit(item_of(arguments, 0), name, depth + 1);
    if (function == "torch._tensor._rebuild_from_type_v2")  // a tensor with attributes
      return add(item_of(arguments, 0).text, item_of(arguments, 2), name);
    if (function.starts_with("torch._utils._rebuild_")) return add(function, arguments, name);
    if (function != "collections.OrderedDict" || arguments.items.empty()) return;
    // Python 2 gives it a list of pairs.
    Pickled pairs{Pickled::Kind::dictionary};
    for (const Pickled* pair : arguments.items[0]->items) {
      if (pair->items.size() != 2) fail("its pickle is damaged");
      pairs.items.insert(pairs.items.end(), pair->items.begin(), pair->items.end());
    }
    visit(pairs, name, depth + 1);
  }

  void add(std::string_view function, const Pickled& arguments, std::string name) {
    if (name.empty()) name = std::filesystem::path(file_.path()).stem();
    if (!names_.insert(name).second) fail("it has two tensors named {}", excerpt(name));
    StoredTensor& tensor = tensors_.emplace_back(StoredTensor{{name, DType::u8, {0}}});
    try {
      tensor.problem = describe(function, arguments, tensor);
    } catch (const Error& error) {
      fail("tensor {}: {}", excerpt(name), error.what());
    }
    // Tensors may share a storage, and repeat its elements.
    const std::uint64_t limit = max_unpacked_bytes(file_.regular_size());
    const std::uint64_t bytes = std::max(tensor.bytes(), tensor.stored_bytes());
    if (bytes > limit - claimed_)
      fail("its tensors would take more than the limit of {} bytes", limit);
    claimed_ += bytes;
  }

  /// Returns why Ebb cannot read it, or nothing. The arguments are a storage, an offset, sizes,
  /// strides, two that concern gradients, in version 3 a dtype, and perhaps flags.
  std::string describe(std::string_view function, const Pickled& arguments,
                       StoredTensor& tensor) const {
    const bool has_dtype = function == "torch._utils._rebuild_tensor_v3";
    if (!has_dtype && function != "torch._utils._rebuild_tensor_v2" &&
        function != "torch._utils._rebuild_tensor")
      return fmt::format("is no dense tensor, but made by {}", excerpt(function));
    const Pickled& storage = item_of(item_of(arguments, 0), 0);
    const Pickled& type_name = has_dtype ? item_of(arguments, 6) : item_of(storage, 1);
    const TorchType* known = torch_type(type_name);
    if (!known || known->safetensors_name.empty())
      return fmt::format("has the type {}, which Ebb lacks", excerpt(type_name.text));
    if (const std::size_t flags = has_dtype ? 7 : 6;
        arguments.items.size() > flags && !arguments.items[flags]->items.empty())
      return "is a negated view; clone it before saving";
    if (storage.items.size() > 5 && !storage.items[5]->items.empty())
      return "lies in a view of a storage; save it again with a newer PyTorch";
    if (const std::size_t rank = item_of(arguments, 2).items.size(); rank > max_rank)
      return fmt::format("has {} axes, and a shape at most {}", rank, max_rank);
    const StoredType& type =
        *std::ranges::find(stored_types(), known->safetensors_name, &StoredType::safetensors_name);
    tensor = {{tensor.name, type.dtype, counts_in(item_of(arguments, 2))}, 0, 0, &type};
    const auto range = storages_.find(item_of(storage, 2).text);
    if (range == storages_.end()) fail("its storage is missing");
    if (tensor.shape.size() > 0)
      place(tensor, range->second, count_in(item_of(arguments, 1)),
            counts_in(item_of(arguments, 3)));
    return "";
  }

  static void place(StoredTensor& tensor, const SummedRange& storage, std::int64_t first,
                    const std::vector<std::int64_t>& given) {
    const Shape& shape = tensor.shape;
    const std::size_t width = tensor.type->bytes;
    const auto available = static_cast<std::int64_t>(storage.bytes / width);
    if (std::ssize(given) != shape.rank() || first >= available)
      fail("it lies outside its storage");
    Shape strides = row_major_strides(shape);
    std::int64_t last = first;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == 1) continue;
      if (given[axis] > (available - 1 - last) / (shape[axis] - 1))
        fail("it lies outside its storage");
      strides[axis] = given[axis];
      last += (shape[axis] - 1) * given[axis];
    }
    if (strides != row_major_strides(shape)) tensor.strides = strides;
    tensor.begin = storage.begin + first * width;
    tensor.end = storage.begin + (last + 1) * width;
  }

  const InputFile& file_;
  const Storages& storages_;
  std::vector<StoredTensor> tensors_;
  std::set<std::string> names_;
  std::uint64_t work_ = 0, claimed_ = 0;
};

/// Reads a part of a file from its start to its end, in small steps.
class FileCursor {
 public:
  FileCursor(const InputFile& file, std::uint64_t begin, std::uint64_t bytes)
      : file_(file), offset_(begin), end_(begin + bytes) {}

  /// Returns where the bytes lie.
  std::uint64_t skip(std::uint64_t count) {
    if (count > end_ - offset_) fail("it is damaged or cut short");
    return std::exchange(offset_, offset_ + count);
  }

  std::string_view operator()(std::uint64_t count) {
    const std::uint64_t first = skip(count);
    if (offset_ > buffered_ + buffer_.size()) {
      buffer_.resize(std::min(std::max<std::uint64_t>(count, 1 << 12), end_ - first));
      file_.read_at(buffered_ = first, std::as_writable_bytes(std::span(buffer_)));
    }
    return count == 0 ? "" : std::string_view(buffer_).substr(first - buffered_, count);
  }

 private:
  const InputFile& file_;
  std::uint64_t offset_, end_, buffered_ = 0;
  std::string buffer_;
};

/// The folder that all members are in, with its slash.
std::string archive_folder(const ZipReader& archive) {
  return archive.names().empty() ? ""
                                 : archive.names()[0].substr(0, archive.names()[0].find('/') + 1);
}

std::vector<StoredTensor> list_pytorch_archive(const InputFile& file,
                                               std::vector<SummedRange>& summed) {
  ZipReader archive(file);
  if (!is_pytorch_archive(archive))
    fail(
        "it is a zip archive, but not PyTorch's; `ebb convert` turns NumPy's .npz into "
        "safetensors");
  const std::string folder = archive_folder(archive);
  Storages storages;
  SummedRange pickle{};
  for (std::size_t i = 0; i < archive.names().size(); ++i) {
    const std::string& name = archive.names()[i];
    if (name == folder + "constants.pkl")
      fail("it is a TorchScript program; save its state_dict() instead");
    const bool is_storage = name.starts_with(folder + "data/");
    if (!is_storage && name != folder + "data.pkl" && name != folder + "byteorder") continue;
    const SummedRange range = archive.locate(i);
    if (range.crc != 0) summed.push_back(range);  // PyTorch can be told to write none.
    if (is_storage) {
      storages.emplace(name.substr(folder.size() + 5), range);
    } else if (name.ends_with(".pkl")) {
      pickle = range;
    } else if (FileCursor(file, range.begin, range.bytes)(range.bytes) != "little") {
      fail("it is big-endian; save it as safetensors");
    }
  }
  Unpickler unpickler(FileCursor(file, pickle.begin, pickle.bytes));
  return TensorFinder(file, storages).find_in(unpickler.read());
}

/// Five pickles: the magic number, a version, the writer's machine, the contents and the storages'
/// keys. Then each storage, after the count of its elements.
std::vector<StoredTensor> list_pytorch_stream(const InputFile& file) {
  FileCursor cursor(file, 0, file.regular_size());
  Unpickler unpickler(std::ref(cursor));
  for (int i = 0; i < 3; ++i) unpickler.read();
  const Pickled& root = unpickler.read();
  std::map<std::string, const TorchType*> types;
  for (const Pickled& value : unpickler.values()) {
    if (value.kind != Pickled::Kind::reference || item_of(*value.items[0], 0).text != "storage")
      continue;
    types.emplace(item_of(*value.items[0], 2).text.substr(0, 100),
                  torch_type(item_of(*value.items[0], 1)));
  }
  Storages storages;
  for (const Pickled* key : unpickler.read().items) {
    const auto type = types.find(key->text);
    if (type == types.end() || !type->second) fail("a storage has a type that Ebb lacks");
    std::uint64_t count = 0;
    std::memcpy(&count, cursor(sizeof count).data(), sizeof count);
    const std::uint64_t bytes = std::min(count, file.regular_size()) * type->second->bytes;
    storages.emplace(key->text, SummedRange{cursor.skip(bytes), bytes, 0});
  }
  return TensorFinder(file, storages).find_in(root);
}

}  // namespace

bool may_be_pytorch(std::string_view start) {
  // From protocol 4 on, a pickle's contents come after the nine bytes of a frame.
  return start.starts_with("PK\x03\x04") ||
         (start.starts_with('\x80') && start.find(pytorch_magic) <= 11);
}

bool is_pytorch_archive(const ZipReader& archive) {
  return std::ranges::count(archive.names(), archive_folder(archive) + "data.pkl") > 0;
}

std::vector<StoredTensor> list_pytorch_file(const InputFile& file,
                                            std::vector<SummedRange>& summed) {
  return file.start(1) == "P" ? list_pytorch_archive(file, summed) : list_pytorch_stream(file);
}

}  // namespace ebb::detail
