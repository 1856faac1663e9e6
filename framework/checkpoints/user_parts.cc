// A program's own entries in a checkpoint: numbers, lists, text and tensors.
#include <array>
#include <cstring>
#include <sstream>

#include "framework/checkpoints/part.h"
#include "framework/model/model_state.h"
#include "framework/model/tensor_state.h"

namespace ebb {
namespace {

using detail::Loading;
using detail::Saving;

/// Null for a tensor that holds nothing.
const detail::TensorState* state_if_any(const Tensor& tensor) {
  try {
    return &detail::state_of(tensor);
  } catch (const Error&) {
    return nullptr;
  }
}

void save_tensor(const Tensor& tensor, Saving& saving, const std::string& name) {
  const detail::TensorState* state = state_if_any(tensor);
  if (!state) return saving.add_number(name + "/nothing", true);
  saving.add_on_device({name, state->dtype, state->shape}, state->device, state->block.data());
}

/// A tensor that the end of the load will have filled.
Tensor tensor_to_come(const Tensor& old, const Context& context, Loading& loading,
                      const std::string& name) {
  const std::optional<std::size_t> index = loading.find(name);
  if (!index) return old;
  const detail::TensorEntry& entry = loading.entry(*index);
  const Device& device = state_if_any(old) ? old.device() : context.device();
  auto state = std::make_shared<detail::TensorState>(device, entry.shape, entry.dtype);
  loading.copy(*index, device, entry.dtype, state->block.data(), 0, entry.shape.size());
  return detail::PrivateAccess::make<Tensor>(std::move(state));
}

}  // namespace

void Checkpoint::add(const std::string& name, Tensor& tensor) {
  const auto load = [&tensor, model = model_](Loading& loading, const std::string& own) {
    const bool is_nothing = loading.has(own + "/nothing") && loading.find(own + "/nothing");
    const Tensor fresh =
        is_nothing ? Tensor()
                   : tensor_to_come(tensor, detail::state_of(model).context(), loading, own);
    loading.then([&tensor, fresh] { tensor = fresh; });
  };
  add_part(name, {std::bind_front(save_tensor, std::cref(tensor)), load});
}

void Checkpoint::add(const std::string& name, TensorMap& tensors) {
  const auto save = [&tensors](Saving& saving, const std::string& own) {
    saving.add_number(own, std::ssize(tensors));
    for (const auto& [key, tensor] : tensors) {
      const detail::TensorState& state = detail::state_of(tensor);
      saving.add_on_device({fmt::format("{}/{}", own, key), state.dtype, state.shape}, state.device,
                           state.block.data());
    }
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
    const std::optional<std::size_t> index = loading.find(own, {}, dtype);
    if (!index) return;
    alignas(double) std::array<std::byte, sizeof(double)> fresh{};
    loading.read(*index, dtype, fresh.data());
    loading.then([=] { std::memcpy(number, fresh.data(), size_of(dtype)); });
  };
  add_part(name, {save, load});
}

void Checkpoint::add_array(const std::string& name, DType dtype,
                           const std::function<std::span<const std::byte>()>& elements,
                           const std::function<RawArray(std::size_t count)>& make_room) {
  const auto save = [=](Saving& saving, const std::string& own) {
    const std::span<const std::byte> bytes = elements();
    saving.add({own, dtype, {bytes.size() / size_of(dtype)}},
               [bytes](std::size_t offset, std::span<std::byte> chunk) {
                 std::memcpy(chunk.data(), bytes.data() + offset, chunk.size());
               });
  };
  const auto load = [=](Loading& loading, const std::string& own) {
    const std::optional<std::size_t> index = loading.find_list(own, dtype);
    if (!index) return;
    RawArray room = make_room(loading.entry(*index).shape.size());
    loading.read(*index, dtype, room.elements);
    loading.then(std::move(room.commit));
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
    const std::optional<std::size_t> index = loading.find_list(own, DType::u8);
    if (!index) return;
    std::string text(loading.entry(*index).shape.size(), ' ');
    loading.read(*index, DType::u8, text.data());
    std::istringstream stream(text);
    stream.imbue(std::locale::classic());
    loading.then(read(stream));
    if (char more = 0; stream.fail() || stream >> more)
      loading.refuse(own, "is not the state of this kind of random engine");
  };
  add_part(name, {save, load});
}

}  // namespace ebb
