// Custom ops that run a user's own CPU or CUDA kernel.
#include <algorithm>

#include "devices/memory/device_state.h"
#include "nodes/custom/custom_definition.h"

namespace ebb {
namespace detail {
namespace {

using SharedKernel = std::shared_ptr<const KernelDefinition>;

class UserKernel final : public Kernel {
 public:
  UserKernel(SharedKernel definition, KernelArguments arguments, Backend& backend)
      : definition_(std::move(definition)),
        function_(backend.is_host() ? definition_->cpu : definition_->cuda),
        arguments_(std::move(arguments)),
        backend_(backend) {
    if (!definition_->takes_batches) std::swap(launches_, arguments_.calls);
  }

  void run(void* const* operands, void* /*workspace*/) override {
    arguments_.stream = backend_.native_stream();
    for (std::int64_t launch = 0; launch < launches_; ++launch) {
      void* const* next = operands;
      const auto point = [&](KernelArray& array) {
        const auto skipped = static_cast<std::size_t>(launch * array.stride);
        array.address = static_cast<std::byte*>(*next++) + skipped * size_of(array.dtype);
      };
      std::ranges::for_each(arguments_.x, point);
      point(arguments_.y);
      try {
        function_(arguments_);
      } catch (const Error& error) {
        fail("{}: {}", definition_->name, error.what());
      }
    }
  }

  bool is_replayable() const override { return definition_->replayable; }

 private:
  SharedKernel definition_;
  const std::function<void(const KernelArguments&)>& function_;
  KernelArguments arguments_;
  Backend& backend_;
  std::int64_t launches_ = 1;
};

void infer_user_kernel(Inference& node, const KernelDefinition& definition) {
  const Device& device = node.catalog.devices()[node.inputs[0].device];
  const bool on_host = state_of(device).backend().is_host();
  if (!(on_host ? definition.cpu : definition.cuda)) {
    fail("it has no {} kernel for its operands on {}; move them with to_device",
         on_host ? "cpu" : "cuda", device.name());
  }
  std::vector<Shape> shapes;
  std::optional<DType> floating;
  for (const Type& input : node.inputs) {
    shapes.push_back(input.shape);
    if (!floating && is_floating(input.dtype)) floating = input.dtype;
  }
  if (!floating) fail("needs a floating operand; cast one first");
  node.give(definition.shape ? definition.shape(shapes) : shapes[0], *floating);
}

void lower_user_kernel(Lowering& node, const SharedKernel& definition) {
  const auto batch = node.attributes().as<CustomBatch>();
  const auto describe = [](const View& view, bool has_rows) {
    KernelArray array;
    array.shape = has_rows ? without_rows(view.shape) : view.shape;
    array.dtype = view.dtype;
    array.stride = has_rows ? array.shape.size() : 0;
    return array;
  };
  KernelArguments arguments;
  std::vector<View> inputs;
  for (std::size_t i = 0; i < node.inputs(); ++i) {
    const View& x = node.input(i);
    const DType dtype = is_floating(x.dtype) ? compute_type(x.dtype) : x.dtype;
    inputs.push_back(x.shape.size() == 0 ? node.allocate(x.shape, dtype) : node.dense(x, dtype));
    arguments.x.push_back(describe(inputs.back(), batch.has_rows(i)));
  }
  const View y = node.allocate(node.type().shape, compute_type(node.type().dtype));
  arguments.y = describe(y, batch.calls > 0);
  arguments.calls = std::max<std::int64_t>(batch.calls, 1);
  const KernelMaker maker = [definition, arguments](Backend& backend) {
    return std::make_unique<UserKernel>(definition, arguments, backend);
  };
  node.call(maker, inputs, y);
  node.give(y);
}

}  // namespace
}  // namespace detail

void KernelArray::refuse(DType asked) const {
  detail::fail("the kernel asks for {} elements, but the array holds {}{}", asked, dtype,
               dtype == DType::f64 ? "; a gradient check needs the kernel in f64 too" : "");
}

CustomOp kernel_op(KernelDefinition definition) {
  using namespace detail;
  if (!definition.cpu && !definition.cuda) {
    fail("kernel_op: \"{}\" needs a cpu or a cuda kernel", definition.name);
  }
  const auto shared = std::make_shared<const KernelDefinition>(std::move(definition));
  return PrivateAccess::make<CustomOp>(
      CustomDefinition{.name = shared->name,
                       .operands = shared->operands,
                       .gradient = shared->gradient,
                       .infer = [shared](Inference& node) { infer_user_kernel(node, *shared); },
                       .lower = [shared](Lowering& node) { lower_user_kernel(node, shared); },
                       .can_loop = false,
                       .surrogate = shared->surrogate});
}

}  // namespace ebb
