// Thrust iterators over memory on a GPU. This header needs Thrust's, so <ebb/ebb.h> leaves it out.
#pragma once

#include <ebb/error.h>
#include <ebb/sharded_vector.h>
#include <thrust/device_ptr.h>

namespace ebb {

/// Over all that the shard holds. Use them inside for_each_shard, where its GPU is selected.
template <class T>
thrust::device_ptr<T> thrust_begin(const Shard<T>& shard) {
  if (!shard.device.is_gpu()) {
    throw Error("thrust_begin: the shard is on " + shard.device.name() + "; use its span");
  }
  return thrust::device_ptr<T>(shard.span.data());
}

template <class T>
thrust::device_ptr<T> thrust_end(const Shard<T>& shard) {
  return thrust_begin(shard) + shard.size;
}

}  // namespace ebb
