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

std::int64_t padded_keys(const AttentionJob& job) { return round_up(job.keys, 16); }

std::int64_t product_scratch(const AttentionJob& job) {
  const std::int64_t widest = std::max({job.keys, job.key_size, job.value_size, band_rows});
  return tile_product_scratch(band_rows, widest, widest);
}

/// A band of one head's queries, and the workspace that its thread has for it.
template <class T>
class QueryBand {
 public:
  QueryBand(const AttentionJob& job, std::int64_t head, std::int64_t first, T* scratch)
      : first(first),
        rows(std::min(band_rows, job.queries - first)),
        keys(job.visible_keys(first + rows)),
        job_(job),
        head_(head),
        scratch_(scratch) {}

  /// The band's rows of a tensor with a row for each query.
  Matrix of(const Heads& heads) const { return job_.matrix(heads, head_).at(first, 0); }
  Matrix table(T* values) const { return dense(values, padded_keys(job_)); }
  /// The part of row `i` of a table that its query can see.
  Row<T> visible(T* values, std::int64_t i) const {
    return {values + i * padded_keys(job_), job_.visible_keys(first + i + 1)};
  }
  T* statistics(std::int64_t i) const {
    return job_.statistics.as<T>() + 2 * (head_ * job_.queries + first + i);
  }

  /// values = the band's rows of `left`, dotted with the visible rows of `right`; 0 for a future key.
  void dot(const Heads& left, const Heads& right, std::int64_t depth, T* values) const {
    tile_product({of(left), job_.matrix(right, head_).transposed(), table(values), rows, keys, depth},
                 scratch_);
    for (std::int64_t i = 0; i < rows; ++i) {
      Row<T> row = visible(values, i);
      std::fill(row.data() + row.size(), row.data() + keys, T(0));
    }
  }

  void score(T* scores) const {
    dot(job_.query, job_.key, job_.key_size, scores);
    for (std::int64_t i = 0; i < rows; ++i) {
      Row<T> row = visible(scores, i);
      row *= static_cast<T>(job_.scale);
      if (!job_.mask.buffer) continue;
      const Matrix mask = of(job_.mask);
      for (std::int64_t j = 0; j < row.size(); ++j) row[j] = AttentionJob::masked(row[j], mask, i, j);
    }
  }

  void drop(Row<T> row, std::int64_t i) const {
    if (job_.dropout.p == 0) return;
    math::RandomBits bits{};
    for (std::int64_t j = 0; j < row.size(); ++j) {
      if (j % 4 == 0) bits = job_.dropout_bits(head_, first + i, j);
      row[j] *= job_.dropout.factor<T>(bits[j % 4]);
    }
  }

  /// The band's rows of `out` = weights times `source`, which has a row for each key.
  void gather(T* weights, const Heads& source, std::int64_t width, const Heads& out) const {
    tile_product({table(weights), job_.matrix(source, head_), of(out), rows, width, keys}, scratch_);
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
  const AttentionJob& job_;
  std::int64_t head_;
  T* scratch_;
};

template <class T>
void attend(const AttentionJob& job, std::int64_t head, T* scratch) {
  T* weights = scratch + product_scratch(job);
  for (std::int64_t first = 0; first < job.queries; first += band_rows) {
    const QueryBand<T> band(job, head, first, scratch);
    band.score(weights);
    for (std::int64_t i = 0; i < band.rows; ++i) {
      Row<T> row = band.visible(weights, i);
      const auto [shift, total] = unnormalized_softmax(row);
      band.statistics(i)[0] = shift;
      row *= band.statistics(i)[1] = total == 0 ? 0 : 1 / total;
      band.drop(row, i);
    }
    band.gather(weights, job.value, job.value_size, job.out);
  }
}

template <class T>
void attend_backward(const AttentionGradJob& job, std::int64_t head, T* scratch) {
  T* weights = scratch + product_scratch(job);
  T* grad_scores = weights + band_rows * padded_keys(job);
  T* grad_key = grad_scores + band_rows * padded_keys(job);
  T* grad_value = grad_key + job.keys * job.key_size;
  std::fill_n(grad_key, job.keys * (job.key_size + job.value_size), T(0));

  for (std::int64_t first = 0; first < job.queries; first += band_rows) {
    const QueryBand<T> band(job, head, first, scratch);
    band.score(weights);
    band.dot(job.out, job.value, job.value_size, grad_scores);
    for (std::int64_t i = 0; i < band.rows; ++i) {
      Row<T> weight = band.visible(weights, i);
      Row<T> grad = band.visible(grad_scores, i);
      exponentiate(weight, band.statistics(i)[0]);
      weight *= band.statistics(i)[1];
      band.drop(grad, i);
      const T expected = (weight * grad).sum();
      grad = weight * (grad - expected) * static_cast<T>(job.scale);
      band.drop(weight, i);
    }
    band.gather(grad_scores, job.key, job.key_size, job.grad_query);
    band.scatter(grad_scores, job.query, job.key_size, grad_key);
    band.scatter(weights, job.out, job.value_size, grad_value);
  }

  const Matrix key_out = job.matrix(job.grad_key, head);
  const Matrix value_out = job.matrix(job.grad_value, head);
  for (std::int64_t j = 0; j < job.keys; ++j) {
    store(grad_key + j * job.key_size, job.key_size, key_out.at(j, 0).buffer);
    store(grad_value + j * job.value_size, job.value_size, value_out.at(j, 0).buffer);
  }
}

}  // namespace

void run(const AttentionJob& job) {
  const std::int64_t scratch_size = product_scratch(job) + band_rows * padded_keys(job);
  with_real_type(job.query.buffer.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(job.batch * job.heads, job.queries * job.keys, scratch_size,
                                 [&](std::int64_t head, T* scratch) { attend(job, head, scratch); });
  });
}

void run(const AttentionGradJob& job) {
  const std::int64_t scratch_size =
      product_scratch(job) + 2 * band_rows * padded_keys(job) + job.keys * (job.key_size + job.value_size);
  with_real_type(job.query.buffer.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(job.batch * job.heads, job.queries * job.keys, scratch_size,
                                 [&](std::int64_t head, T* scratch) { attend_backward(job, head, scratch); });
  });
}

}  // namespace halftape::cpu
