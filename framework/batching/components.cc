// Tarjan's algorithm for strongly connected components.
#include "framework/batching/components.h"

#include <algorithm>

namespace ebb::detail {

List<std::uint32_t> find_components(const List<List<std::uint32_t>>& edges) {
  constexpr std::uint32_t none = ~std::uint32_t{0};
  struct Vertex {
    std::uint32_t order = none, low = none, next_edge = 0;
  };
  List<Vertex> vertices(edges.size());
  List<std::uint32_t> component(edges.size(), none), path, unassigned;
  std::uint32_t visited = 0, components = 0;
  const auto enter = [&](std::uint32_t id) {
    vertices[id].order = vertices[id].low = visited++;
    path.push_back(id);
    unassigned.push_back(id);
  };

  for (std::uint32_t root = 0; root < edges.size(); ++root) {
    if (vertices[root].order == none) enter(root);
    while (!path.empty()) {
      const std::uint32_t id = path.back();
      Vertex& vertex = vertices[id];
      if (vertex.next_edge < edges[id].size()) {
        const std::uint32_t target = edges[id][vertex.next_edge];
        if (vertices[target].order == none) {
          enter(target);  // The edge is looked at again when that is done.
          continue;
        }
        if (component[target] == none) vertex.low = std::min(vertex.low, vertices[target].low);
        ++vertex.next_edge;
        continue;
      }
      path.pop_back();
      if (vertex.low != vertex.order) continue;
      for (; component[id] == none; unassigned.pop_back())
        component[unassigned.back()] = components;
      ++components;
    }
  }
  return component;
}

}  // namespace ebb::detail
