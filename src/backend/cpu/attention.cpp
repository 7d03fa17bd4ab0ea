#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/parallel.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/tile_product.h"
#include "backend/primitives.h"

// Each task is one head, or in backward the heads that share their keys. It scores a band of queries at a
// time against the keys that they can see, so its workspace is linear in the sequence, and backward scores
// them again rather than reading stored weights.

namespace halftape::cpu {
namespace {

template <class T>
Matrix dense(T* values, std::int64_t row_stride) {
  return {{values, dtype_of<T>()}, row_stride};
}

std::int64_t padded_keys(const AttentionSpec& spec) { return round_up(spec.keys, 16); }

std::int64_t product_scratch(const AttentionSpec& spec) {
  const std::int64_t widest = std::max({spec.keys, spec.key_size, spec.value_size, band_rows});
  return tile_product_scratch(band_rows, widest, widest);
}

/// A band of one head's queries, and the workspace that its thread has for it. Its tables have a column for
/// each key from the first to the last that any of them can see.
template <class T>
class QueryBand {
 public:
  QueryBand(const AttentionSpec& spec, std::int64_t head, std::int64_t first, T* scratch)
      : first(first),
        rows(std::min(band_rows, spec.queries - first)),
        spec_(spec),
        head_(head),
        scratch_(scratch) {
    const std::int64_t end = spec.key_end(first + rows);
    begin_ = end - 1;  // A product cannot be empty.
    for (std::int64_t i = 0; i < rows; ++i) {
      first_keys_[i] = spec.first_key(head / spec.heads, first + i);
      begin_ = std::min(begin_, first_keys_[i]);
    }
    keys_ = end - begin_;
  }

  /// The band's rows of a tensor with a row for each query.
  Matrix of(const Heads& heads) const { return spec_.matrix(heads, head_).at(first, 0); }
  /// The same for a tensor with a row for each key.
  Matrix keys_of(const Heads& heads) const { return spec_.key_matrix(heads, head_).at(begin_, 0); }
  Matrix table(T* values) const { return dense(values, padded_keys(spec_)); }
  /// The part of row `i` of a table that its query can see.
  Row<T> visible(T* values, std::int64_t i) const {
    return {values + i * padded_keys(spec_) + (first_keys_[i] - begin_),
            spec_.key_end(first + i + 1) - first_keys_[i]};
  }
  T* statistics(std::int64_t i) const {
    return spec_.statistics.as<T>() + 2 * (head_ * spec_.queries + first + i);
  }

  /// values = the band's rows of `left`, dotted with the visible rows of `right`; 0 for a hidden key.
  void dot(const Heads& left, const Heads& right, std::int64_t depth, T* values) const {
    tile_product({of(left), keys_of(right).transposed(), table(values), rows, keys_, depth}, scratch_);
    for (std::int64_t i = 0; i < rows; ++i) {
      Row<T> row = visible(values, i);
      T* whole = values + i * padded_keys(spec_);
      std::fill(whole, row.data(), T(0));
      std::fill(row.data() + row.size(), whole + keys_, T(0));
    }
  }

  void score(T* scores) const {
    dot(spec_.query, spec_.key, spec_.key_size, scores);
    for (std::int64_t i = 0; i < rows; ++i) {
      Row<T> row = visible(scores, i);
      row *= static_cast<T>(spec_.scale);
      if (!spec_.mask.buffer) continue;
      const Matrix mask = of(spec_.mask).at(0, first_keys_[i]);
      for (std::int64_t j = 0; j < row.size(); ++j) row[j] = AttentionSpec::masked(row[j], mask, i, j);
    }
  }

  void drop(Row<T> row, std::int64_t i) const {
    if (spec_.dropout.p == 0) return;
    math::RandomBits bits{};
    for (std::int64_t j = 0; j < row.size(); ++j) {
      const std::int64_t key = first_keys_[i] + j;
      if (j == 0 || key % 4 == 0) bits = spec_.dropout_bits(head_, first + i, key);
      row[j] *= spec_.dropout.factor<T>(bits[key % 4]);
    }
  }

  /// The band's rows of `out` = weights times `source`, which has a row for each key.
  void gather(T* weights, const Heads& source, std::int64_t width, const Heads& out) const {
    tile_product({table(weights), keys_of(source), of(out), rows, width, keys_}, scratch_);
  }

  /// `sums`, with a row for each key, += transposed weights times the band's rows of `source`.
  void scatter(T* weights, const Heads& source, std::int64_t width, T* sums) const {
    const Matrix total = dense(sums, width).at(begin_, 0);
    tile_product({.a = table(weights).transposed(),
                  .b = of(source),
                  .out = total,
                  .m = keys_,
                  .n = width,
                  .k = rows,
                  .addend = total},
                 scratch_);
  }

  const std::int64_t first;
  const std::int64_t rows;

 private:
  const AttentionSpec& spec_;
  std::int64_t head_;
  T* scratch_;
  std::array<std::int64_t, band_rows> first_keys_{};
  std::int64_t begin_ = 0;
  std::int64_t keys_ = 0;
};

template <class T>
void attend(const AttentionSpec& spec, std::int64_t head, T* scratch) {
  T* weights = scratch + product_scratch(spec);
  for (std::int64_t first = 0; first < spec.queries; first += band_rows) {
    const QueryBand<T> band(spec, head, first, scratch);
    band.score(weights);
    for (std::int64_t i = 0; i < band.rows; ++i) {
      Row<T> row = band.visible(weights, i);
      const auto [shift, total] = row.size() > 0 ? unnormalized_softmax(row) : SoftmaxSums<T>{};
      band.statistics(i)[0] = shift;
      row *= band.statistics(i)[1] = total == 0 ? 0 : 1 / total;
      band.drop(row, i);
    }
    band.gather(weights, spec.value, spec.value_size, spec.out);
  }
}

/// Writes one head's `grad_query`, and adds to the two other gradients.
template <class T>
void attend_backward(const AttentionGradSpec& spec, std::int64_t head, T* scratch, T* grad_key,
                     T* grad_value) {
  T* weights = scratch + product_scratch(spec);
  T* grad_scores = weights + band_rows * padded_keys(spec);
  for (std::int64_t first = 0; first < spec.queries; first += band_rows) {
    const QueryBand<T> band(spec, head, first, scratch);
    band.score(weights);
    band.dot(spec.out, spec.value, spec.value_size, grad_scores);
    for (std::int64_t i = 0; i < band.rows; ++i) {
      Row<T> weight = band.visible(weights, i);
      Row<T> grad = band.visible(grad_scores, i);
      exponentiate(weight, band.statistics(i)[0]);
      weight *= band.statistics(i)[1];
      band.drop(grad, i);
      const T expected = (weight * grad).sum();
      grad = weight * (grad - expected) * static_cast<T>(spec.scale);
      band.drop(weight, i);
    }
    band.gather(grad_scores, spec.key, spec.key_size, spec.grad_query);
    band.scatter(grad_scores, spec.query, spec.key_size, grad_key);
    band.scatter(weights, spec.out, spec.value_size, grad_value);
  }
}

template <class T>
void attend_group_backward(const AttentionGradSpec& spec, std::int64_t first_head, T* scratch) {
  T* grad_key = scratch + product_scratch(spec) + 2 * band_rows * padded_keys(spec);
  T* grad_value = grad_key + spec.keys * spec.key_size;
  std::fill_n(grad_key, spec.keys * (spec.key_size + spec.value_size), T(0));
  for (std::int64_t head = first_head; head < first_head + spec.group; ++head)
    attend_backward(spec, head, scratch, grad_key, grad_value);

  const Matrix key_out = spec.key_matrix(spec.grad_key, first_head);
  const Matrix value_out = spec.key_matrix(spec.grad_value, first_head);
  for (std::int64_t j = 0; j < spec.keys; ++j) {
    store(grad_key + j * spec.key_size, spec.key_size, key_out.at(j, 0).buffer);
    store(grad_value + j * spec.value_size, spec.value_size, value_out.at(j, 0).buffer);
  }
}

/// In a step of generation each head has one query, and reading the keys is most of the work. So the heads
/// that share keys become the queries of one head, which has only the keys that they see.
AttentionSpec with_groups_as_queries(AttentionSpec spec) {
  if (spec.queries > 1 || spec.group == 1 || spec.dropout.p != 0 || spec.document_positions.buffer)
    return spec;
  const std::int64_t begin = spec.first_key(0, 0);
  const std::int64_t end = spec.key_end(1);
  if (begin == end) return spec;

  for (Heads* by_query : {&spec.query, &spec.out, &spec.mask})
    by_query->row_stride = std::exchange(by_query->head_stride, by_query->head_stride * spec.group);
  for (Heads* by_key : {&spec.key, &spec.value}) by_key->buffer = by_key->buffer + begin * by_key->row_stride;
  if (spec.mask.buffer) spec.mask.buffer = spec.mask.buffer + begin * spec.mask.column_stride;
  spec.heads /= spec.group;
  spec.queries = std::exchange(spec.group, 1);
  spec.keys = end - begin;
  spec.causal = false;
  spec.query_offset = 0;
  spec.window = AttentionSpec::no_window;
  return spec;
}

/// A head's scores or, with few queries, its keys.
std::int64_t elements_per_head(const AttentionSpec& spec) {
  return std::max(spec.queries, spec.key_size) * spec.keys;
}

void attend_all(const AttentionSpec& spec) {
  const std::int64_t scratch_size = product_scratch(spec) + band_rows * padded_keys(spec);
  with_real_type(spec.query.buffer.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(spec.batch * spec.heads, elements_per_head(spec), scratch_size,
                                 [&](std::int64_t head, T* scratch) { attend(spec, head, scratch); });
  });
}

}  // namespace

void run(const AttentionSpec& spec) { attend_all(with_groups_as_queries(spec)); }

void run(const AttentionGradSpec& spec) {
  const std::int64_t scratch_size = product_scratch(spec) + 2 * band_rows * padded_keys(spec) +
                                    spec.keys * (spec.key_size + spec.value_size);
  with_real_type(spec.query.buffer.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(spec.key_heads(), spec.group * elements_per_head(spec), scratch_size,
                                 [&](std::int64_t key_head, T* scratch) {
                                   attend_group_backward(spec, key_head * spec.group, scratch);
                                 });
  });
}

}  // namespace halftape::cpu
