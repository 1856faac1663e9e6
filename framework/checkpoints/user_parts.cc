// A program's own entries in a checkpoint: numbers, lists, text and tensors.
#include <array>
#include <cstring>
#include <sstream>

#include "framework/checkpoints/part.h"
#include "framework/model/model_state.h"
#include "framework/model/tensor_state.h"

namespace ebb {
namespace {

using detail::FileTensor;
using detail::Loading;
using detail::Saving;

bool holds_nothing(const Tensor& tensor) try {
  detail::state_of(tensor);
  return false;
} catch (const Error&) {
  return true;
}

void save_tensor(const Tensor& tensor, Saving& saving, const std::string& name) {
  const detail::TensorState& state = detail::state_of(tensor);
  saving.add_on_device({name, state.dtype, state.shape}, state.device, state.block.data());
}

/// A new tensor to replace `old`, which Loading::finish() will fill.
Tensor tensor_to_come(const Tensor& old, const Context& context, Loading& loading,
                      const std::string& name) {
  const FileTensor* entry = loading.find(name);
  if (!entry) return old;
  const Device& device = holds_nothing(old) ? context.device() : old.device();
  auto state = std::make_shared<detail::TensorState>(device, entry->shape, entry->dtype);
  loading.copy(*entry, device, entry->dtype, state->block.data(), 0, entry->shape.size());
  return detail::PrivateAccess::make<Tensor>(std::move(state));
}

}  // namespace

void Checkpoint::add(const std::string& name, Tensor& tensor) {
  const auto save = [&tensor](Saving& saving, const std::string& own) {
    holds_nothing(tensor) ? saving.add_number(own + "/nothing", true)
                          : save_tensor(tensor, saving, own);
  };
  const auto load = [&tensor, model = model_](Loading& loading, const std::string& own) {
    const bool is_nothing = loading.has(own + "/nothing") && loading.find(own + "/nothing");
    const Tensor fresh =
        is_nothing ? Tensor()
                   : tensor_to_come(tensor, detail::state_of(model).context(), loading, own);
    loading.then([&tensor, fresh] { tensor = fresh; });
  };
  add_part(name, {save, load});
}

void Checkpoint::add(const std::string& name, TensorMap& tensors) {
  const auto save = [&tensors](Saving& saving, const std::string& own) {
    saving.add_number(own, std::ssize(tensors));
    for (const auto& [key, tensor] : tensors) save_tensor(tensor, saving, own + '/' + key);
  };
  const auto load = [&tensors, model = model_](Loading& loading, const std::string& own) {
    if (!loading.count(own)) return;
    TensorMap fresh;
    for (const std::string& entry : loading.names_under(own + '/')) {
      const std::string key = entry.substr(own.size() + 1);
      fresh[key] = tensor_to_come(tensors.contains(key) ? tensors.at(key) : Tensor(),
                                  detail::state_of(model).context(), loading, entry);
    }
    loading.then([&tensors, fresh]() mutable { tensors.swap(fresh); });
  };
  add_part(name, {save, load});
}

void Checkpoint::add(const std::string& name, std::string& text) {
  add_list<std::uint8_t>(name, text);
}

void Checkpoint::add_number(const std::string& name, DType dtype, void* number) {
  const auto save = [=](Saving& saving, const std::string& own) {
    saving.add_copy({own, dtype, {}}, number);
  };
  const auto load = [=](Loading& loading, const std::string& own) {
    const FileTensor* entry = loading.find(own, Shape{}, dtype);
    if (!entry) return;
    alignas(double) std::array<std::byte, sizeof(double)> fresh{};
    loading.read(*entry, dtype, fresh.data());
    loading.then([=] { std::memcpy(number, fresh.data(), size_of(dtype)); });
  };
  add_part(name, {save, load});
}

void Checkpoint::add_array(const std::string& name, DType dtype,
                           const std::function<std::span<const std::byte>()>& elements,
                           const std::function<Destination(std::size_t count)>& allocate) {
  const auto save = [=](Saving& saving, const std::string& own) {
    const std::span<const std::byte> bytes = elements();
    saving.add({own, dtype, {bytes.size() / size_of(dtype)}},
               [bytes](std::size_t offset, std::span<std::byte> chunk) {
                 std::memcpy(chunk.data(), bytes.data() + offset, chunk.size());
               });
  };
  const auto load = [=](Loading& loading, const std::string& own) {
    const FileTensor* entry = loading.find(own, std::nullopt, dtype);
    if (!entry) return;
    Destination fresh = allocate(entry->shape.size());
    loading.read(*entry, dtype, fresh.elements);
    loading.then(std::move(fresh.commit));
  };
  add_part(name, {save, load});
}

void Checkpoint::add_streamed(const std::string& name,
                              const std::function<void(std::ostream&)>& write,
                              const std::function<Commit(std::istream&)>& read) {
  const auto save = [=](Saving& saving, const std::string& own) {
    std::ostringstream stream;
    stream.imbue(std::locale::classic());
    write(stream);
    const std::string text = stream.str();
    saving.add_copy({own, DType::u8, {text.size()}}, text.data());
  };
  const auto load = [=](Loading& loading, const std::string& own) {
    const FileTensor* entry = loading.find(own, std::nullopt, DType::u8);
    if (!entry) return;
    std::string text(entry->shape.size(), ' ');
    loading.read(*entry, DType::u8, text.data());
    std::istringstream stream(text);
    stream.imbue(std::locale::classic());
    loading.then(read(stream));
    if (char more = 0; stream.fail() || stream >> more)
      loading.refuse(own, "is not the state of this kind of random engine");
  };
  add_part(name, {save, load});
}

}  // namespace ebb
