// Products and attention for samples whose sizes are data. Each thread takes whole matrices.
#include <atomic>

#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/simd/row_reduction.h"

namespace ebb::detail::EBB_ISA {
namespace {

using enum AttentionSlots::Slot;
using Matrix = RaggedProduct::Matrix;

/// Calls work(task, own workspace) for each task. They differ in size, so each thread takes the
/// next one that is free.
template <class T, class Work>
void share_tasks(const Call& call, Index tasks, std::size_t own_size, const Work& work) {
  std::atomic<Index> next = 0;
  call.pool.run(static_cast<int>(lesser(tasks, call.pool.threads())), [&](int part) {
    for (Index task = next++; task < tasks; task = next++)
      work(task, static_cast<T*>(call.workspace) + part * own_size);
  });
}

template <class T>
Index scores_size(const Attention& attention) {
  return whole_lines<T>(attention.longest * whole_lines<T>(attention.longest));
}

template <class T>
std::size_t attention_size(const Attention& attention) {
  return 2 * scores_size<T>(attention) +
         any_product_workspace<T>(greater(attention.longest, attention.width));
}

/// One head of one sample.
template <class T>
class HeadAttention {
 public:
  HeadAttention(const Attention& attention, const Call& call, Index sample, Index head,
                T* workspace)
      : a_(attention),
        operands_(call.operands),
        head_(head),
        queries_(span_at(sample)),
        keys_(span_at(a_.samples + 1 + sample)),
        pitch_(whole_lines<T>(keys_.size())),
        weights_(workspace),
        slopes_(weights_ + scores_size<T>(a_)),
        workspace_(slopes_ + scores_size<T>(a_)) {}

  void run() const {
    if (queries_.size() == 0) return;
    const bool is_last = queries_.end == span_at(a_.samples - 1).end;
    find_weights();
    if (a_.kind == Attention::Kind::forward) {
      sum_over_keys(weights_, v, y);
      for (Index row = queries_.end; is_last && row < a_.queries; ++row)
        copy_row<T>(row_at(y, row - 1), row_at(y, row), a_.width);
      return;
    }
    multiply_pairs(dy, v, slopes_);
    for (Index row = 0; row < queries_.size(); ++row)
      differentiate_row(weights_ + row * pitch_, slopes_ + row * pitch_);
    sum_over_keys(slopes_, k, dq);
    sum_over_queries(slopes_, q, dk);
    sum_over_queries(weights_, dy, dv);
    for (int slot = dq; is_last && slot <= dv; ++slot) {
      for (Index row = span_of(slot).end; row < (slot == dq ? a_.queries : a_.keys); ++row)
        fill(row_at(slot, row), a_.width, T{});
    }
  }

 private:
  static bool is_by_key(int slot) { return slot == k || slot == v || slot == dk || slot == dv; }
  Index group() const { return a_.heads / a_.key_heads; }
  Span span_at(Index place) const {
    const Index* offsets = static_cast<const Index*>(operands_[seeds]) + place;
    return {offsets[0], offsets[1]};
  }
  Span span_of(int slot) const { return is_by_key(slot) ? keys_ : queries_; }
  Index pitch_of(int slot) const { return a_.strides_of(slot)[2]; }
  T* row_at(int slot, Index row) const {
    const Index head = is_by_key(slot) ? head_ / group() : head_;
    return static_cast<T*>(operands_[slot]) + head * a_.strides_of(slot)[1] + row * pitch_of(slot);
  }
  T* start_of(int slot) const { return row_at(slot, span_of(slot).begin); }
  static Matrix by_rows(Index pitch) { return {0, 0, pitch, 1}; }
  static Matrix by_columns(Index pitch) { return {0, 0, 1, pitch}; }

  void multiply_pairs(int by_query, int by_key, T* pairs) const {
    multiply_member<T>({queries_.size(), keys_.size(), a_.width, by_rows(pitch_of(by_query)),
                        by_columns(pitch_of(by_key)), by_rows(pitch_)},
                       start_of(by_query), start_of(by_key), pairs, false, workspace_);
  }
  void sum_over_keys(const T* pairs, int from, int to) const {
    multiply_member<T>({queries_.size(), a_.width, keys_.size(), by_rows(pitch_),
                        by_rows(pitch_of(from)), by_rows(pitch_of(to))},
                       pairs, start_of(from), start_of(to), false, workspace_);
  }
  /// The heads of a group add up.
  void sum_over_queries(const T* pairs, int from, int to) const {
    multiply_member<T>({keys_.size(), a_.width, queries_.size(), by_columns(pitch_),
                        by_rows(pitch_of(from)), by_rows(pitch_of(to))},
                       pairs, start_of(from), start_of(to), head_ % group() > 0, workspace_);
  }

  void find_weights() const {
    multiply_pairs(q, k, slopes_);
    const auto scale = static_cast<T>(a_.scale);
    for (Index row = 0; row < queries_.size(); ++row) {
      T *const scores = slopes_ + row * pitch_, *const weights = weights_ + row * pitch_;
      const Index seen = a_.causal ? lesser(row + 1, keys_.size()) : keys_.size();
      for_each_vector<T>(seen, [=](Index i, auto count) {
        store(scores + i, load(scores + i, count) * scale, count);
      });
      softmax_row(scores, weights, seen, false);
      fill(weights + seen, keys_.size() - seen, T{});
    }
  }

  /// Turns the gradient of a query's weights into that of its products with the keys.
  void differentiate_row(const T* weights, T* slopes) const {
    for_each_vector<T>(keys_.size(), [=](Index i, auto count) {
      store(slopes + i, load(slopes + i, count) * load(weights + i, count), count);
    });
    const T mean = reduce_row<Sum>(slopes, keys_.size()), scale = static_cast<T>(a_.scale);
    for_each_vector<T>(keys_.size(), [=](Index i, auto count) {
      store(slopes + i, (load(slopes + i, count) - load(weights + i, count) * mean) * scale, count);
    });
  }

  const Attention& a_;
  void* const* operands_;
  Index head_;
  Span queries_, keys_;
  Index pitch_;  ///< of the weights and the slopes
  T *weights_, *slopes_, *workspace_;
};

}  // namespace

template <class T>
std::size_t ragged_product_workspace(const RaggedProduct& product, int threads) {
  return threads * any_product_workspace<T>(product.longest) * sizeof(T);
}

template <class T>
void run_ragged_product(const RaggedProduct& product, const Call& call) {
  const auto *a = static_cast<const T*>(call.operands[0]),
             *b = static_cast<const T*>(call.operands[1]);
  const auto* members = static_cast<const RaggedProduct::Member*>(call.operands[2]);
  T* const c = static_cast<T*>(call.operands[3]);
  fill(c, product.cleared, T{});
  share_tasks<T>(call, product.count, any_product_workspace<T>(product.longest),
                 [&](Index task, T* workspace) {
                   const RaggedProduct::Member& one = members[task];
                   for (Index i = 0; i < product.batch && one.m > 0; ++i) {
                     multiply_member(one, a + i * one.a.batch_stride, b + i * one.b.batch_stride,
                                     c + i * one.c.batch_stride, false, workspace);
                   }
                 });
}

template <class T>
std::size_t ragged_attention_workspace(const Attention& attention, int threads) {
  return threads * attention_size<T>(attention) * sizeof(T);
}

template <class T>
void run_ragged_attention(const Attention& attention, const Call& call) {
  const Index group = attention.heads / attention.key_heads;
  share_tasks<T>(
      call, attention.samples * attention.key_heads, attention_size<T>(attention),
      [&](Index task, T* workspace) {
        const Index first = task % attention.key_heads * group;
        for (Index head = first; head < first + group; ++head)
          HeadAttention<T>(attention, call, task / attention.key_heads, head, workspace).run();
      });
}

template std::size_t ragged_product_workspace<float>(const RaggedProduct&, int);
template std::size_t ragged_product_workspace<double>(const RaggedProduct&, int);
template void run_ragged_product<float>(const RaggedProduct&, const Call&);
template void run_ragged_product<double>(const RaggedProduct&, const Call&);
template std::size_t ragged_attention_workspace<float>(const Attention&, int);
template std::size_t ragged_attention_workspace<double>(const Attention&, int);
template void run_ragged_attention<float>(const Attention&, const Call&);
template void run_ragged_attention<double>(const Attention&, const Call&);

}  // namespace ebb::detail::EBB_ISA
