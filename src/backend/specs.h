#pragma once

#include <halftape/dtype.h>
#include <halftape/shape.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "array/buffer.h"
#include "backend/math/functors.h"
#include "backend/math/philox.h"
#include "backend/math/statistics.h"
#include "backend/primitive.h"

// The primitives that each back end implements, as plain data that a kernel can take by value. Buffers are
// row-major unless a spec gives strides, may each have a type of their own, and are optional where a comment
// says so. Statistics and partial sums have the `compute_dtype`. Indices and targets are i64.

namespace halftape {

/// out = functor(inputs...). Dimensions are listed innermost first.
struct MapSpec {
  using Extents = std::array<std::int64_t, max_rank>;

  struct Operand {
    Buffer buffer;
    Scalar scalar;  ///< The value where there is no buffer.
    Extents strides{};

    template <class T>
    constexpr T constant() const {
      if constexpr (std::is_floating_point_v<T>)
        return static_cast<T>(scalar.real());
      else
        return scalar.integer();
    }
  };

  struct Layout {
    int rank = 0;
    Extents sizes{};
    std::int64_t rows = 1;  ///< The product of all sizes but the first.
    Operand out;
    std::array<Operand, fn::max_arity> inputs;
  };

  fn::Functor functor;
  DType compute = DType::f32;
  Layout layout;
};
HT_PRIMITIVE(MapSpec);

/// Reduces the middle of [outer, length, inner].
struct ReduceSpec {
  enum class Kind { sum, max, argmax, min, argmin };

  Kind kind = Kind::sum;
  Buffer in;
  Buffer out;
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
  double scale = 1;  ///< Applied to a floating sum before it is rounded.

  constexpr bool gives_indices() const { return kind == Kind::argmax || kind == Kind::argmin; }

  /// A minimum is a maximum in the reverse order, so elements and results both pass through this.
  template <class T>
  HT_HOST_DEVICE T ordered(T value) const {
    return kind == Kind::min || kind == Kind::argmin ? math::reversed(value) : value;
  }
};
HT_PRIMITIVE(ReduceSpec);

/// A statistic of the middle of [outer, length, inner], with no size 0. The length is cut into pieces, so
/// that a few outputs still make many tasks.
struct StatisticSpec {
  struct Layout {
    Buffer in;
    Buffer out;
    Buffer partials =
        {};  ///< Workspace if there are several pieces: a `Summary` for each of [outputs, pieces].
    std::int64_t outer = 1;
    std::int64_t length = 1;
    std::int64_t inner = 1;
    std::int64_t piece_length = 1;
    std::int64_t pieces = 1;

    constexpr std::int64_t outputs() const { return outer * inner; }
    /// Where in `in` an output's elements start.
    constexpr std::int64_t first(std::int64_t output) const {
      return output / inner * length * inner + output % inner;
    }
    constexpr std::int64_t begin(std::int64_t piece) const { return piece * piece_length; }
    constexpr std::int64_t end(std::int64_t piece) const { return std::min(begin(piece + 1), length); }

    template <class T>
    constexpr math::Summary<T>& partial(std::int64_t output, std::int64_t piece) const {
      return partials.as<math::Summary<T>>()[output * pieces + piece];
    }
  };

  math::Statistic statistic;
  Layout layout;
};
HT_PRIMITIVE(StatisticSpec);

/// One of its strides is 1, and the other spans at least a whole row or column.
struct Matrix {
  Buffer buffer;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
  std::int64_t batch_stride = 0;

  constexpr Matrix transposed() const { return {buffer, column_stride, row_stride, batch_stride}; }
  constexpr Matrix at(std::int64_t row, std::int64_t column, std::int64_t batch = 0) const {
    return {buffer + (row * row_stride + column * column_stride + batch * batch_stride), row_stride,
            column_stride, batch_stride};
  }
};

/// out [m, n] = a [m, k] b [k, n], with no size 0. `a` and `b` have one type, though on the CPU `b` may be
/// half beside an FP32 `a`. `out` has the type of `a` or its compute type, and contiguous rows.
struct GemmSpec {
  Matrix a;
  Matrix b;
  Matrix out;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  Buffer bias = {};    ///< Optional: [n], of the type of `out`.
  Matrix addend = {};  ///< Optional: added to the product. It is `out`, or has its type and strides.
  /// Optional: [m], of the type of `out`. Only with no bias or batch, and for an `a` whose transpose is
  /// dense.
  Buffer row_sums = {};
  /// Of the product, before the bias and the addend.
  double scale = 1;
  /// Optional: one number on the device, of the compute type, that multiplies the product and the addend. It
  /// needs an addend, and excludes a bias and a scale.
  Buffer factor = {};

  /// The product that gives a block of one matrix of `out`.
  constexpr GemmSpec block(std::int64_t row, std::int64_t rows, std::int64_t column, std::int64_t columns,
                           std::int64_t matrix = 0) const {
    return {a.at(row, 0, matrix),
            b.at(0, column, matrix),
            out.at(row, column, matrix),
            rows,
            columns,
            k,
            1,
            bias ? bias + column : bias,
            addend.buffer ? addend.at(row, column, matrix) : addend,
            {},
            scale,
            factor};
  }

  /// `row_sums` as a spec of its own.
  constexpr ReduceSpec summing_rows() const {
    return {.in = a.buffer, .out = row_sums, .length = k, .inner = m};
  }
};
HT_PRIMITIVE(GemmSpec);

/// out[i] = i.
struct CountingSpec {
  Buffer out;
  std::int64_t count = 0;
};
HT_PRIMITIVE(CountingSpec);

struct RandomSpec {
  enum class Kind { uniform, normal, dropout };

  Kind kind = Kind::uniform;
  math::DropoutDraw draw;
  Buffer in;  ///< For dropout.
  Buffer out;
  std::int64_t count = 0;

  /// Elements 4 * block to 4 * block + 3; for dropout, the factors on them.
  template <class T>
  HT_HOST_DEVICE std::array<T, 4> values(std::int64_t block) const {
    const math::RandomBits bits = draw.bits(block);
    if (kind == Kind::dropout) {
      return {draw.factor<T>(bits[0]), draw.factor<T>(bits[1]), draw.factor<T>(bits[2]),
              draw.factor<T>(bits[3])};
    }
    if (kind == Kind::normal) {
      const auto first = math::normal_pair(bits[0], bits[1]);
      const auto second = math::normal_pair(bits[2], bits[3]);
      return {first[0], first[1], second[0], second[1]};
    }
    // No finer than the type can hold, or rounding could give 1.
    const int digits = out.dtype == DType::bf16 ? 8 : out.dtype == DType::f16 ? 11 : 24;
    return {math::uniform(bits[0], digits), math::uniform(bits[1], digits), math::uniform(bits[2], digits),
            math::uniform(bits[3], digits)};
  }
};
HT_PRIMITIVE(RandomSpec);

/// Only for the indices from `begin` to `end`, so that a table can come in slices.
struct EmbeddingSpec {
  Buffer table;  ///< [end - begin, width]
  Buffer indices;
  Buffer rows;  ///< [count, width]
  std::int64_t count = 0;
  std::int64_t table_rows = 0;
  std::int64_t width = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;

  /// Where in `table` the i-th index points, or -1.
  constexpr std::int64_t row_for(std::int64_t i) const {
    const std::int64_t index = indices.as<std::int64_t>()[i];
    return index >= begin && index < end ? index - begin : -1;
  }
};
HT_PRIMITIVE(EmbeddingSpec);

/// The other way: adds `rows` into `table`, which has the compute type.
struct EmbeddingGradSpec : EmbeddingSpec {};
HT_PRIMITIVE(EmbeddingGradSpec);

/// Each row is measured from its first element. Far from zero that difference is exact where the mean is not,
/// so a row keeps its digits at any offset, and a constant one gives zeros.
struct LayerNormSpec {
  Buffer x;
  Buffer residual = {};  ///< Optional. With it, x + residual is written to `sum`, and that is normalised.
  Buffer sum = {};
  Buffer weight;  ///< Optional.
  Buffer bias;    ///< Optional.
  Buffer out;
  /// Optional. [rows, 2]: the mean less the first element, and 1 / standard deviation.
  Buffer statistics = {};
  std::int64_t rows = 0;
  std::int64_t width = 0;
  double eps = 0;
  /// If not, rows are measured from 0 and their mean is taken to be 0, which makes this the RMS norm.
  bool centred = true;
};
HT_PRIMITIVE(LayerNormSpec);

struct LayerNormGradSpec {
  Buffer x;  ///< What was normalised.
  Buffer weight;
  Buffer statistics;
  Buffer grad;
  Buffer grad_of_sum;  ///< Optional: added to the result.
  Buffer grad_x;       ///< Optional.
  Buffer grad_x_copy;  ///< Optional: the same in another type, for the other side of a residual add.
  Buffer grad_weight;  ///< Optional.
  Buffer grad_bias;    ///< Optional.
  /// Workspace for either: [groups, 2, width], their sums over each `rows_per_group` rows.
  Buffer partials;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  std::int64_t rows_per_group = 0;
  std::int64_t groups = 0;
  bool centred = true;
};
HT_PRIMITIVE(LayerNormGradSpec);

struct SoftmaxSpec {
  Buffer in;
  Buffer out;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  bool log = false;
};
HT_PRIMITIVE(SoftmaxSpec);

struct SoftmaxGradSpec {
  Buffer y;
  Buffer grad;
  Buffer grad_x;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  bool log = false;
};
HT_PRIMITIVE(SoftmaxGradSpec);

/// A row with the ignored label has loss 0 and gradient 0.
struct OneHotEntropy {
  Buffer logits;
  Buffer targets;
  Buffer losses = {};       ///< Optional: [rows].
  Buffer gradient = {};     ///< Optional: factor * row weight * (softmax - one-hot). It may be `logits`.
  Buffer row_weights = {};  ///< Optional, in the compute type.
  std::int64_t row_weight_stride = 0;
  float factor = 1;
  std::int64_t rows = 0;
  std::int64_t classes = 0;
  std::int64_t row_stride = 0;  ///< Of `logits` and `gradient`.
  std::int64_t ignore_index = 0;
};

/// With smoothing or class weights, the one-hot gives way to `share_of_target` at the target plus
/// `share_of_each` times each class's weight, and the softmax is multiplied by the sum of that.
struct CrossEntropySpec : OneHotEntropy {
  double smoothing = 0;
  Buffer class_weights = {};   ///< Optional: [classes], in the compute type.
  Buffer target_weights = {};  ///< Optional: [rows]. It gets each target's class weight, or 0 if ignored.

  constexpr bool is_one_hot() const { return smoothing == 0 && !class_weights; }

  template <class T>
  constexpr T weight_of(std::int64_t target) const {
    return class_weights ? class_weights.as<T>()[target] : 1;
  }
  template <class T>
  constexpr T share_of_target(std::int64_t target) const {
    return static_cast<T>(1 - smoothing) * weight_of<T>(target);
  }
  template <class T>
  constexpr T share_of_each() const {
    return static_cast<T>(smoothing) / static_cast<T>(classes);
  }
};
HT_PRIMITIVE(CrossEntropySpec);

/// [batch, heads, rows, columns]. Only a mask may have a column stride other than 1.
struct Heads {
  Buffer buffer;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
};

/// Turns elements i and i + `pairs` of each head by its token's position times frequency i.
struct RotarySpec {
  Heads x;           ///< With a row for each token.
  Buffer out;        ///< [batch, length, heads, 2 * pairs], in the type of `x`. It may be `x`.
  Matrix positions;  ///< [batch, length], of any integer type and with any strides.
  Buffer frequencies;
  std::int64_t batch = 0;
  std::int64_t length = 0;
  std::int64_t heads = 0;
  std::int64_t pairs = 0;
  double cos_scale = 1;
  double sin_scale = 1;  ///< Negated, it turns the other way, as the gradient does.

  /// A `token` counts through the whole batch.
  constexpr Buffer first_head(std::int64_t token) const {
    return x.buffer + (token / length * x.batch_stride + token % length * x.row_stride);
  }
  constexpr Buffer position(std::int64_t token) const {
    return positions.at(token / length, token % length).buffer;
  }
};
HT_PRIMITIVE(RotarySpec);

struct AttentionSpec {
  static constexpr std::int64_t no_window = std::numeric_limits<std::int64_t>::max();

  Heads query;
  Heads key;
  Heads value;
  Heads out;
  Heads mask;         ///< Optional: boolean, or additive in the compute type.
  Buffer statistics;  ///< [batch, heads, queries, 2]: the softmax's shift, and 1 / its sum (0 with no key).
  std::int64_t batch = 0;
  std::int64_t heads = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t key_size = 0;
  std::int64_t value_size = 0;
  double scale = 1;
  bool causal = false;
  math::DropoutDraw dropout;
  /// For FP16 or BF16, one head size of 8, 16, ... 128, and rows on 16-byte boundaries.
  bool tensor_cores = false;
  /// How many neighbouring query heads share each head of the keys and values.
  std::int64_t group = 1;
  // These three are only for causal attention.
  std::int64_t query_offset = 0;  ///< Query i stands at key i + `query_offset`, which is at most `keys`.
  std::int64_t window = no_window;
  Matrix document_positions = {};  ///< Optional: i32 [batch, queries], with any strides and any values.

  /// A `head` counts through the whole batch.
  constexpr Matrix matrix(const Heads& all, std::int64_t head) const {
    return {all.buffer + (head / heads * all.batch_stride + head % heads * all.head_stride), all.row_stride,
            all.column_stride};
  }

  /// The keys, values or their gradients that serve a query head.
  constexpr Matrix key_matrix(const Heads& all, std::int64_t head) const {
    return {all.buffer + (head / heads * all.batch_stride + head % heads / group * all.head_stride),
            all.row_stride, all.column_stride};
  }

  /// Through the whole batch.
  constexpr std::int64_t key_heads() const { return batch * heads / group; }

  /// The end of the keys that the queries before `query_end` can see.
  constexpr std::int64_t key_end(std::int64_t query_end) const {
    return causal ? std::min(query_end + query_offset, keys) : keys;
  }

  /// Whether a `first_key` may be other than 0.
  constexpr bool hides_past() const { return document_positions.buffer || window < queries + query_offset; }

  /// Where the keys start that a query in one `sequence` of the batch can see. With none, that is their end.
  constexpr std::int64_t first_key(std::int64_t sequence, std::int64_t query) const {
    std::int64_t reach = window - 1;
    if (const Matrix& positions = document_positions; positions.buffer) {
      const std::int64_t at = sequence * positions.row_stride + query * positions.column_stride;
      reach = std::min<std::int64_t>(reach, positions.buffer.as<std::int32_t>()[at]);
    }
    return std::clamp<std::int64_t>(query + query_offset - reach, 0, key_end(query + 1));
  }

  /// No query before this one can see the key.
  constexpr std::int64_t first_query(std::int64_t key_index) const {
    return causal ? std::max<std::int64_t>(key_index - query_offset, 0) : 0;
  }

  /// Each row of scores starts a new block of four random numbers.
  HT_HOST_DEVICE math::RandomBits dropout_bits(std::int64_t head, std::int64_t row,
                                               std::int64_t column) const {
    return dropout.bits((head * queries + row) * ((keys + 3) / 4) + column / 4);
  }

  template <class T>
  HT_HOST_DEVICE static T masked(T score, const Matrix& head_mask, std::int64_t row, std::int64_t column) {
    const std::int64_t at = row * head_mask.row_stride + column * head_mask.column_stride;
    if (head_mask.buffer.dtype != DType::boolean) return score + head_mask.buffer.as<T>()[at];
    return head_mask.buffer.as<std::uint8_t>()[at] != 0 ? score : -math::infinity<T>;
  }
};
HT_PRIMITIVE(AttentionSpec);

/// Here `out` is the gradient of the output.
struct AttentionGradSpec : AttentionSpec {
  Heads grad_query;
  Heads grad_key;
  Heads grad_value;
  Heads forward_out;  ///< Only for tensor cores.
};
HT_PRIMITIVE(AttentionGradSpec);

}  // namespace halftape
