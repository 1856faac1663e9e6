// Finding cuDNN's engines for an operation, and running them.
#include "devices/cuda/cudnn/engines.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace ebb::detail::gpu {
namespace {

struct OperationGraph {
  Operation operation;
  Descriptor descriptor{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
};

/// An engine made ready for one graph.
struct Plan {
  Plan(Stream& owner, cudnnHandle_t library, std::shared_ptr<const OperationGraph> source,
       Descriptor choice)
      : stream(owner),
        handle(library),
        graph(std::move(source)),
        configuration(std::move(choice)) {}
  /// The plan may own code that is still running.
  ~Plan() {
    stream.retire([this] { descriptor = {}; });
  }

  Stream& stream;
  cudnnHandle_t handle;
  std::shared_ptr<const OperationGraph> graph;
  Descriptor configuration;
  Descriptor descriptor{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
  std::size_t workspace_bytes = 0;
};

class PlanKernel final : public Kernel {
 public:
  explicit PlanKernel(std::shared_ptr<const Plan> plan)
      : plan_(std::move(plan)),
        operation_(plan_->graph->operation),
        ids_(operation_.places.size()),
        addresses_(ids_.size()) {
    std::iota(ids_.begin(), ids_.end(), 1);
  }

  void run(void* const* operands, void* workspace) override {
    if (std::exchange(workspace_, workspace) != workspace) pack_ = {};
    for (std::size_t i = 0; i < addresses_.size(); ++i) {
      const void* address = address_of(operation_.places[i], operands);
      if (std::exchange(addresses_[i], address) != address) pack_ = {};
    }
    if (pack_.get() == nullptr) pack_ = make_pack();
    follow_stream(plan_->handle, plan_->stream);
    for (const Operation::Fill& fill : operation_.fills) {
      check(driver().fill_words(reinterpret_cast<CUdeviceptr>(workspace) + fill.offset, fill.value,
                                fill.count, plan_->stream.get()),
            "cuMemsetD32Async");
    }
    check(cudnnBackendExecute(plan_->handle, plan_->descriptor.get(), pack_.get()),
          "cudnnBackendExecute");
  }
  std::size_t workspace_bytes() const override {
    return operation_.scratch_bytes + plan_->workspace_bytes;
  }

 private:
  const void* address_of(const Operation::Place& place, void* const* operands) const {
    using Kind = Operation::Place::Kind;
    if (place.kind == Kind::number) return &place.number;
    void* start = place.kind == Kind::scratch ? workspace_ : operands[place.operand];
    return static_cast<std::byte*>(start) + place.offset;
  }

  Descriptor make_pack() const {
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids_);
    pack.set_array(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses_.size(),
                   addresses_.data());
    pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
             static_cast<std::byte*>(workspace_) + operation_.scratch_bytes);
    pack.finalize();
    return pack;
  }

  std::shared_ptr<const Plan> plan_;
  const Operation& operation_;
  std::vector<std::int64_t> ids_;
  Descriptor pack_;  ///< for the addresses below
  std::vector<const void*> addresses_;
  void* workspace_ = nullptr;
};

/// What cuDNN says about an engine.
struct Notes {
  explicit Notes(const Descriptor& configuration) {
    const std::vector<Descriptor> engines = configuration.read_descriptors(
        CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
    numerical = engines.at(0).read<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                                CUDNN_TYPE_NUMERICAL_NOTE, 32);
    behavior = engines.at(0).read<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                              CUDNN_TYPE_BEHAVIOR_NOTE, 32);
    index =
        engines[0].read<std::int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1).at(0);
  }

  bool has(cudnnBackendNumericalNote_t note) const {
    return std::find(numerical.begin(), numerical.end(), note) != numerical.end();
  }
  bool has(cudnnBackendBehaviorNote_t note) const {
    return std::find(behavior.begin(), behavior.end(), note) != behavior.end();
  }

  bool meet(const EngineDemands& demands) const {
    // Both transforms would carry a bad pixel to outputs whose window does not cover it.
    if (has(CUDNN_NUMERICAL_NOTE_FFT) || has(CUDNN_NUMERICAL_NOTE_WINOGRAD) ||
        has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4) ||
        has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6) ||
        has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13) ||
        has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) ||
        has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)) {
      return false;
    }
    // Tensor cores take f32 as TF32.
    const bool rounds = demands.dtype == DType::f32 && has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    // Engines that compile a kernel take about half a second for each shape.
    return index != demands.barred && (demands.tf32 || !rounds) &&
           (demands.nondeterministic || !has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)) &&
           !has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  }

  std::int64_t index = 0;
  std::vector<cudnnBackendNumericalNote_t> numerical;
  std::vector<cudnnBackendBehaviorNote_t> behavior;
};

std::vector<Descriptor> suggest(const OperationGraph& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph.descriptor);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristics.try_finalize()) return {};
  return heuristics.read_descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                     CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 64);
}

// These are marked as deprecated, but graphs and plans still take their handle through them.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
constexpr auto graph_handle = CUDNN_ATTR_OPERATIONGRAPH_HANDLE;
constexpr auto plan_handle = CUDNN_ATTR_EXECUTION_PLAN_HANDLE;
#pragma GCC diagnostic pop

constexpr std::array heuristic_modes{CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};

/// Null if cuDNN refuses it.
std::shared_ptr<const OperationGraph> make_graph(cudnnHandle_t handle, Operation operation) {
  const auto graph = std::make_shared<OperationGraph>();
  graph->operation = std::move(operation);
  graph->descriptor.set(graph_handle, CUDNN_TYPE_HANDLE, handle);
  std::vector<cudnnBackendDescriptor_t> nodes;
  nodes.reserve(graph->operation.nodes.size());
  for (const Descriptor& node : graph->operation.nodes) nodes.push_back(node.get());
  graph->descriptor.set_array(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                              nodes.size(), nodes.data());
  return graph->descriptor.try_finalize() ? graph : nullptr;
}

bool build(Plan& plan) {
  plan.descriptor.set(plan_handle, CUDNN_TYPE_HANDLE, plan.handle);
  plan.descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, plan.configuration);
  if (!plan.descriptor.try_finalize()) return false;
  plan.workspace_bytes =
      plan.descriptor
          .read<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1)
          .at(0);
  return true;
}

}  // namespace

void follow_stream(cudnnHandle_t handle, const Stream& stream) {
  cudaStream_t current = nullptr;
  check(cudnnGetStream(handle, &current), "cudnnGetStream");
  if (current != stream.get()) check(cudnnSetStream(handle, stream.get()), "cudnnSetStream");
}

cudnnHandle_t CudnnEngines::handle() {
  if (!handle_) {
    check(cudnnCreate(OutPointer(handle_)), "cudnnCreate");
    follow_stream(handle_.get(), stream_);
  }
  return handle_.get();
}

bool CudnnEngines::has_any(Operation operation) {
  const auto graph = make_graph(handle(), std::move(operation));
  return graph && std::ranges::any_of(heuristic_modes, [&](cudnnBackendHeurMode_t mode) {
           return !suggest(*graph, mode).empty();
         });
}

std::vector<Candidate> CudnnEngines::find(std::optional<Operation> operation,
                                          const EngineDemands& demands) {
  if (!operation) return {};
  const auto graph = make_graph(handle(), *std::move(operation));
  if (!graph) return {};

  std::vector<Candidate> candidates;
  for (const cudnnBackendHeurMode_t mode : heuristic_modes) {
    if (!candidates.empty()) break;
    for (Descriptor& configuration : suggest(*graph, mode)) {
      if (candidates.size() == demands.count) break;
      const Notes notes(configuration);
      if (!demands.any && !notes.meet(demands)) continue;
      const auto plan = std::make_shared<Plan>(stream_, handle(), graph, std::move(configuration));
      if (!build(*plan) || plan->workspace_bytes > demands.workspace_limit) continue;
      candidates.push_back({.make = [plan] { return std::make_unique<PlanKernel>(plan); },
                            .preferred = !notes.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)});
    }
  }
  return candidates;
}

}  // namespace ebb::detail::gpu
