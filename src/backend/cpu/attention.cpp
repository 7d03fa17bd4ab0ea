#include <algorithm>

#include "backend/cpu/cpu.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/tile_product.h"

// Each task is one head. It scores a band of queries at a time against the keys that they can see, so its
// workspace is linear in the sequence, and backward scores them again rather than reading stored weights.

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

/// A band of one head's queries, and the workspace that its thread has for it.
template <class T>
class QueryBand {
 public:
  QueryBand(const AttentionSpec& spec, std::int64_t head, std::int64_t first, T* scratch)
      : first(first),
        rows(std::min(band_rows, spec.queries - first)),
        keys(spec.visible_keys(first + rows)),
        spec_(spec),
        head_(head),
        scratch_(scratch) {}

  /// The band's rows of a tensor with a row for each query.
  Matrix of(const Heads& heads) const { return spec_.matrix(heads, head_).at(first, 0); }
  Matrix table(T* values) const { return dense(values, padded_keys(spec_)); }
  /// The part of row `i` of a table that its query can see.
  Row<T> visible(T* values, std::int64_t i) const {
    return {values + i * padded_keys(spec_), spec_.visible_keys(first + i + 1)};
  }
  T* statistics(std::int64_t i) const {
    return spec_.statistics.as<T>() + 2 * (head_ * spec_.queries + first + i);
  }

  /// values = the band's rows of `left`, dotted with the visible rows of `right`; 0 for a future key.
  void dot(const Heads& left, const Heads& right, std::int64_t depth, T* values) const {
    tile_product({of(left), spec_.matrix(right, head_).transposed(), table(values), rows, keys, depth},
                 scratch_);
    for (std::int64_t i = 0; i < rows; ++i) {
      Row<T> row = visible(values, i);
      std::fill(row.data() + row.size(), row.data() + keys, T(0));
    }
  }

  void score(T* scores) const {
    dot(spec_.query, spec_.key, spec_.key_size, scores);
    for (std::int64_t i = 0; i < rows; ++i) {
      Row<T> row = visible(scores, i);
      row *= static_cast<T>(spec_.scale);
      if (!spec_.mask.buffer) continue;
      const Matrix mask = of(spec_.mask);
      for (std::int64_t j = 0; j < row.size(); ++j) row[j] = AttentionSpec::masked(row[j], mask, i, j);
    }
  }

  void drop(Row<T> row, std::int64_t i) const {
    if (spec_.dropout.p == 0) return;
    math::RandomBits bits{};
    for (std::int64_t j = 0; j < row.size(); ++j) {
      if (j % 4 == 0) bits = spec_.dropout_bits(head_, first + i, j);
      row[j] *= spec_.dropout.factor<T>(bits[j % 4]);
    }
  }

  /// The band's rows of `out` = weights times `source`, which has a row for each key.
  void gather(T* weights, const Heads& source, std::int64_t width, const Heads& out) const {
    tile_product({table(weights), spec_.matrix(source, head_), of(out), rows, width, keys}, scratch_);
  }

  /// `sums`, with a row for each key, += transposed weights times the band's rows of `source`.
  void scatter(T* weights, const Heads& source, std::int64_t width, T* sums) const {
    tile_product({.a = table(weights).transposed(),
                  .b = of(source),
                  .out = dense(sums, width),
                  .m = keys,
                  .n = width,
                  .k = rows,
                  .addend = dense(sums, width)},
                 scratch_);
  }

  const std::int64_t first;
  const std::int64_t rows;
  const std::int64_t keys;

 private:
  const AttentionSpec& spec_;
  std::int64_t head_;
  T* scratch_;
};

template <class T>
void attend(const AttentionSpec& spec, std::int64_t head, T* scratch) {
  T* weights = scratch + product_scratch(spec);
  for (std::int64_t first = 0; first < spec.queries; first += band_rows) {
    const QueryBand<T> band(spec, head, first, scratch);
    band.score(weights);
    for (std::int64_t i = 0; i < band.rows; ++i) {
      Row<T> row = band.visible(weights, i);
      const auto [shift, total] = unnormalized_softmax(row);
      band.statistics(i)[0] = shift;
      row *= band.statistics(i)[1] = total == 0 ? 0 : 1 / total;
      band.drop(row, i);
    }
    band.gather(weights, spec.value, spec.value_size, spec.out);
  }
}

template <class T>
void attend_backward(const AttentionGradSpec& spec, std::int64_t head, T* scratch) {
  T* weights = scratch + product_scratch(spec);
  T* grad_scores = weights + band_rows * padded_keys(spec);
  T* grad_key = grad_scores + band_rows * padded_keys(spec);
  T* grad_value = grad_key + spec.keys * spec.key_size;
  std::fill_n(grad_key, spec.keys * (spec.key_size + spec.value_size), T(0));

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

  const Matrix key_out = spec.matrix(spec.grad_key, head);
  const Matrix value_out = spec.matrix(spec.grad_value, head);
  for (std::int64_t j = 0; j < spec.keys; ++j) {
    store(grad_key + j * spec.key_size, spec.key_size, key_out.at(j, 0).buffer);
    store(grad_value + j * spec.value_size, spec.value_size, value_out.at(j, 0).buffer);
  }
}

}  // namespace

void run(const AttentionSpec& spec) {
  const std::int64_t scratch_size = product_scratch(spec) + band_rows * padded_keys(spec);
  with_real_type(spec.query.buffer.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(spec.batch * spec.heads, spec.queries * spec.keys, scratch_size,
                                 [&](std::int64_t head, T* scratch) { attend(spec, head, scratch); });
  });
}

void run(const AttentionGradSpec& spec) {
  const std::int64_t scratch_size = product_scratch(spec) + 2 * band_rows * padded_keys(spec) +
                                    spec.keys * (spec.key_size + spec.value_size);
  with_real_type(spec.query.buffer.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(
        spec.batch * spec.heads, spec.queries * spec.keys, scratch_size,
        [&](std::int64_t head, T* scratch) { attend_backward(spec, head, scratch); });
  });
}

}  // namespace halftape::cpu
