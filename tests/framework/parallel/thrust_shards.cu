// Thrust on the shards of a vector. Exits with 77, which skips it, where there is no GPU.
#include <cuda_runtime_api.h>
#include <ebb/context.h>
#include <ebb/thrust.h>
#include <thrust/reduce.h>
#include <thrust/sequence.h>

#include <cstdio>
#include <cstdlib>

__global__ void store_late(int* to, int value) {
  for (const long long start = clock64(); clock64() - start < 50'000'000;) {
  }
  *to = value;
}

int main() try {
  const ebb::Context any;
  if (!any.device().is_gpu()) return std::getenv("EBB_REQUIRE_GPU") ? 1 : 77;
  const std::string card = any.device().name();
  ebb::ShardedVector<int> vector(ebb::Context({.device = card + ".0..2"}).devices(), 1000);
  bool selected = true;
  vector.for_each_shard([&](const ebb::Shard<int>& shard) {
    int current = -1;
    selected &= cudaGetDevice(&current) == cudaSuccess && card == "gpu:" + std::to_string(current);
    thrust::sequence(thrust_begin(shard), thrust_end(shard), static_cast<int>(shard.start));
  });
  vector.host()[999] += 500;
  int sum = 0;
  std::as_const(vector).for_each_shard([&](const ebb::Shard<const int>& shard) {
    sum += thrust::reduce(thrust_begin(shard), thrust_end(shard));
  });
  cudaSetDevice(std::stoi(card.substr(4)));
  store_late<<<1, 1>>>(vector.shard(0).span.data(), 7);
  const bool waited = vector.to_vector()[0] == 7;
  std::printf("selected %d, sum %d, waited %d\n", selected, sum, waited);
  return selected && waited && sum == 500'000 && vector.to_vector()[617] == 617 ? 0 : 1;
} catch (const std::exception& error) {
  std::printf("error: %s\n", error.what());
  return 1;
}
