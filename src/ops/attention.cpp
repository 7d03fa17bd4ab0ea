#include "ops/attention.h"

#include <array>
#include <atomic>
#include <cmath>

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "core/gpu.h"
#include "core/log.h"
#include "core/state.h"
#include "ops/dropout.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {
namespace {

constexpr std::string_view attention_name = "scaled_dot_product_attention";

/// Query, key and value, or their gradients, each [batch, heads, length, size].
using Qkv = std::array<Array, 3>;

Heads heads_of(const Array& array) {
  if (!array.defined()) return {};
  return {array.buffer(), array.stride(0), array.stride(1), array.stride(2),
          array.size(3) == 1 ? 1 : array.stride(3)};
}

/// [batch, heads, length, size], laid out with each token's heads together, as a projection has them.
Array empty_by_token(const Shape& shape, DType dtype, Device device) {
  return Array::empty({shape[0], shape[2], shape[1], shape[3]}, dtype, device).transposed(1, 2);
}

bool is_by_token(const Array& array) { return array.stride(1) > 0 && array.stride(1) < array.stride(2); }

bool has_tensor_cores(Device device, DType dtype) {
  return device.is_cuda() && is_half(dtype) &&
         (dtype == DType::f16 || gpu::properties_or_stand_in(device).supports_bf16);
}

/// From types and sizes alone, so that the same call always takes the same kernels.
bool suits_tensor_cores(const Qkv& in) {
  const auto& [query, key, value] = in;
  const std::int64_t size = key.size(3);
  constexpr std::int64_t most_rows = 1 << 30;  // The kernels count them in 32 bits.
  return has_tensor_cores(query.device(), query.dtype()) && value.size(3) == size && size > 0 &&
         size <= 128 && size % 8 == 0 && std::max(query.numel(), key.numel()) / size < most_rows;
}

/// The zeros that would bring a head to tensor cores. For a small head the copies would cost more than they
/// gain.
std::int64_t head_padding(std::int64_t size, Device device, DType dtype) {
  return size > 32 && size < 128 && has_tensor_cores(device, dtype) ? round_up(size, 8) - size : 0;
}

/// The keys' gradient has a block for each tile of each key head, which for one short row leaves most of a
/// GPU idle.
bool has_few_key_tiles(const AttentionSpec& spec) {
  return spec.tensor_cores && spec.batch == 1 && spec.group > 1 && spec.keys >= 256 &&
         spec.key_heads() * spec.keys < 8192;
}

/// The same work with each key head as a sequence of the batch, and a copy of it for each of its query heads.
/// The copies' gradients go to `shares`: [2, group, keys, key heads, size].
AttentionGradSpec ungrouped(AttentionGradSpec spec, const Array& shares) {
  for (Heads* by_query : {&spec.query, &spec.out, &spec.mask, &spec.grad_query, &spec.forward_out})
    by_query->batch_stride = spec.group * by_query->head_stride;
  for (Heads* by_key : {&spec.key, &spec.value}) by_key->batch_stride = std::exchange(by_key->head_stride, 0);
  spec.document_positions.row_stride = 0;
  spec.grad_key = heads_of(shares.selected(0, 0).permuted({2, 0, 1, 3}));
  spec.grad_value = heads_of(shares.selected(0, 1).permuted({2, 0, 1, 3}));
  spec.batch = spec.key_heads();
  spec.heads = std::exchange(spec.group, 1);
  return spec;
}

/// The array, or a copy if its rows are not contiguous or, for tensor cores, not on 16-byte boundaries.
Array with_readable_rows(const Array& array, bool tensor_cores) {
  std::uintptr_t address_bits = reinterpret_cast<std::uintptr_t>(array.buffer().data);
  for (int dim = 0; dim < 3; ++dim)
    address_bits |= array.size(dim) > 1 ? array.stride(dim) * size_of(array.dtype()) : 0;
  const bool readable =
      (array.size(3) == 1 || array.stride(3) == 1) && (!tensor_cores || address_bits % 16 == 0);
  return readable ? array : arrays::clone(array, array.dtype());
}

/// Broadcasts to `leading` + `matrix`, and folds the leading dimensions into batch and heads.
Array as_heads(const Array& array, const Shape& leading, const Shape& matrix) {
  const std::int64_t heads = leading.empty() ? 1 : leading.back();
  const std::int64_t batch = sub_shape(leading, 0, std::max(leading.size() - 1, 0)).numel();
  return arrays::reshape(array.expanded(concat_shapes(leading, matrix)),
                         concat_shapes({batch, heads}, matrix));
}

Array mask_for(const Tensor& mask, const Shape& leading, const Qkv& in) {
  if (!mask.defined()) return {};
  const Shape matrix{in[0].size(2), in[1].size(2)};
  const Shape scores = concat_shapes(leading, matrix);
  check(broadcasts_to(mask.shape(), scores), attention_name, ": expected a mask that broadcasts to ", scores,
        ", got ", mask.shape());
  check(mask.dtype() == DType::boolean || is_floating(mask.dtype()), attention_name,
        ": expected a boolean or floating mask, got ", mask.dtype());
  check(!mask.requires_grad() || !execution_state().grad_enabled, attention_name,
        ": a mask gets no gradient, since that would be as large as the scores; detach() it");
  const DType dtype = is_floating(mask.dtype()) ? compute_dtype(in[0].dtype()) : DType::boolean;
  return as_heads(arrays::cast(array_of(mask), dtype), leading, matrix);
}

/// As [batch, queries].
Array document_positions_for(const Tensor& positions, const Array& query) {
  if (!positions.defined()) return {};
  const Shape shape{query.size(0), query.size(2)};
  check(positions.dtype() == DType::i32 && positions.dim() > 0 && positions.size(-1) == shape[1] &&
            broadcasts_to(positions.shape(), shape),
        attention_name, ": expected document_positions of type i32 and shape ", shape, ", got ",
        positions.dtype(), " and ", positions.shape());
  return array_of(positions).expanded(shape);
}

/// The tensors that say which keys a query sees. Each is optional.
struct Visibility {
  Array mask;
  Array document_positions;
};

Visibility visibility_for(const AttentionOptions& options, const Shape& leading, const Qkv& in) {
  return {mask_for(options.attn_mask, leading, in),
          document_positions_for(options.document_positions, in[0])};
}

/// One call's settings. It holds no tensors, so a gradient function can keep a copy of it.
class Attention {
 public:
  Attention(const AttentionOptions& options, const Array& key)
      : scale_(options.scale.value_or(1 / std::sqrt(static_cast<double>(key.size(3))))),
        causal_(options.is_causal),
        query_offset_(options.query_offset),
        window_(options.window.value_or(AttentionSpec::no_window)) {
    check(key.size(3) > 0, attention_name, ": expected a positive head size");
    check(causal_ || (!options.window && !options.document_positions.defined()), attention_name,
          ": a window and document_positions need is_causal");
    check(window_ > 0, attention_name, ": expected a window of 1 or more, got ", window_);
    check(query_offset_ >= 0 && query_offset_ <= key.size(2), attention_name,
          ": expected a query_offset from 0 to the ", key.size(2), " keys, got ", query_offset_);
    if (checked_probability(attention_name, options.dropout_p) > 0)
      dropout_ = math::DropoutDraw::make(draw_random(), options.dropout_p);
  }

  /// The result is laid out [batch, queries, heads, size], so that merging its heads copies nothing.
  Array forward(Op& op, Qkv in, const Visibility& visibility) {
    op.depends_on(scale_, causal_, query_offset_, window_, dropout_.p, dropout_.random, in[0].shape());
    tensor_cores_ = suits_tensor_cores(in);
    for (Array& array : in) array = with_readable_rows(array, tensor_cores_);
    const auto& [query, key, value] = in;
    Array out = empty_by_token({query.size(0), query.size(1), query.size(2), value.size(3)}, query.dtype(),
                               query.device());
    const Array statistics = Array::empty({query.size(0), query.size(1), query.size(2), 2},
                                          compute_dtype(query.dtype()), query.device());
    if (out.numel() > 0 && key.numel() > 0)
      run(out.device(), spec(in, visibility, out, statistics));
    else
      arrays::fill(out, 0);
    for (const Array& array : {query, key, value, visibility.mask, visibility.document_positions, statistics})
      op.save(array);
    if (tensor_cores_) op.save(out);
    return out;
  }

  /// `grad` has the shape that `forward` returned. Returns `grads`, or for grouped keys perhaps other arrays.
  Qkv backward(Backward& pass, const Array& grad, Qkv grads) const {
    const Qkv in{pass.saved(0), pass.saved(1), pass.saved(2)};
    const Visibility visibility{pass.saved(3), pass.saved(4)};
    const Array statistics = pass.saved(5);
    if (grad.numel() == 0 || in[1].numel() == 0) {
      for (const Array& nothing : grads) arrays::fill(nothing, 0);
      return grads;
    }
    const Array out = tensor_cores_ ? pass.saved(6) : Array();
    const Array grad_out = with_readable_rows(grad, tensor_cores_);
    const AttentionGradSpec work{spec(in, visibility, grad_out, statistics), heads_of(grads[0]),
                                 heads_of(grads[1]), heads_of(grads[2]), heads_of(out)};
    if (!has_few_key_tiles(work)) {
      run(grad.device(), work);
      return grads;
    }
    grads[1] = grads[2] = {};
    const Array shares = Array::empty({2, work.group, work.keys, work.key_heads(), work.key_size},
                                      grad.dtype(), grad.device(), MemoryCategory::workspace);
    run(grad.device(), ungrouped(work, shares));
    for (const int i : {1, 2})
      grads[i] = arrays::reduce(ReduceSpec::Kind::sum, shares.selected(0, i - 1), {0}, grad.dtype())
                     .transposed(1, 2);
    return grads;
  }

 private:
  AttentionSpec spec(const Qkv& in, const Visibility& visibility, const Array& out,
                     const Array& statistics) const {
    const Array& positions = visibility.document_positions;
    return {.query = heads_of(in[0]),
            .key = heads_of(in[1]),
            .value = heads_of(in[2]),
            .out = heads_of(out),
            .mask = heads_of(visibility.mask),
            .statistics = statistics.buffer(),
            .batch = out.size(0),
            .heads = out.size(1),
            .queries = out.size(2),
            .keys = in[1].size(2),
            .key_size = in[1].size(3),
            .value_size = out.size(3),
            .scale = scale_,
            .causal = causal_,
            .dropout = dropout_,
            .tensor_cores = tensor_cores_,
            .group = out.size(1) / in[1].size(1),
            .query_offset = query_offset_,
            .window = window_,
            .document_positions = positions.defined()
                                      ? Matrix{positions.buffer(), positions.stride(0), positions.stride(1)}
                                      : Matrix{}};
  }

  double scale_;
  bool causal_;
  std::int64_t query_offset_;
  std::int64_t window_;
  math::DropoutDraw dropout_;
  bool tensor_cores_ = false;
};

/// [batch, length, heads * size] as [batch, heads, length, size].
Array split_heads(const Array& merged, std::int64_t heads) {
  return arrays::reshape(merged, {merged.size(0), merged.size(1), heads, merged.size(2) / heads})
      .transposed(1, 2);
}

Qkv unpack(const Array& qkv, std::int64_t heads) {
  const Array all = split_heads(qkv, 3 * heads);
  return {all.sliced(1, 0, heads), all.sliced(1, heads, 2 * heads), all.sliced(1, 2 * heads, 3 * heads)};
}

Shape leading_of(const Tensor& x) { return sub_shape(x.shape(), 0, x.dim() - 2); }

Shape with_heads(Shape leading, std::int64_t heads) {
  leading.back() = heads;
  return leading;
}

/// What the dimensions before each matrix broadcast to.
struct LeadingShapes {
  Shape of_query;
  Shape of_key;
};

LeadingShapes leading_shapes(const Tensor& query, const Tensor& key, const Tensor& value, bool grouped) {
  const Shape of_key = broadcast_shapes(attention_name, leading_of(key), leading_of(value));
  if (!grouped) {
    const Shape common = broadcast_shapes(attention_name, leading_of(query), of_key);
    return {common, common};
  }
  check(query.dim() >= 3 && !of_key.empty() && of_key.back() > 0 && query.size(-3) % of_key.back() == 0,
        attention_name,
        ": with enable_gqa, expected the query's heads, in dimension -3, to be a multiple of the key's, got ",
        query.shape(), " and ", key.shape());
  const Shape of_query = broadcast_shapes(attention_name, leading_of(query), with_heads(of_key, 1));
  return {of_query, with_heads(of_query, of_key.back())};
}

/// [batch, heads, length, size] with its batch unfolded again.
Array from_heads(const Array& array, const Shape& leading) {
  return arrays::reshape(array, concat_shapes(leading, {array.size(2), array.size(3)}));
}

}  // namespace

void warn_of_ambiguous_mask(const Tensor& mask, std::int64_t batch, std::int64_t heads) {
  static std::atomic_flag warned;
  const bool ambiguous =
      mask.defined() && mask.dim() == 3 && heads > 1 && batch == heads && mask.size(0) == heads;
  if (!ambiguous || warned.test_and_set()) return;
  write_log(
      LogLevel::warning,
      concat("attention: the 3-D mask ", mask.shape(), " applies to the ", heads,
             " heads, not to the batch of ", batch,
             "; give it as [batch, 1, queries, keys] or [1, heads, queries, keys] to say which you mean"));
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  check(query.dim() >= 2 && key.dim() >= 2 && value.dim() >= 2 && query.size(-1) == key.size(-1) &&
            key.size(-2) == value.size(-2),
        attention_name, ": expected query [..., L, E], key [..., S, E] and value [..., S, V], got ",
        query.shape(), ", ", key.shape(), " and ", value.shape());
  const LeadingShapes leadings = leading_shapes(query, key, value, options.enable_gqa);
  const Shape& leading = leadings.of_query;
  if (leading.size() >= 2)
    warn_of_ambiguous_mask(options.attn_mask, leading[leading.size() - 2], leading[leading.size() - 1]);
  const DType dtype = half_under_autocast(attention_name, {query, key, value});
  const std::int64_t size = key.size(-1);
  if (const std::int64_t zeros = head_padding(size, query.device(), dtype);
      zeros > 0 && value.size(-1) == size) {
    AttentionOptions scaled = options;
    scaled.scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(size)));
    const Tensors wide{pad(query, {0, zeros}), pad(key, {0, zeros}), pad(value, {0, zeros})};
    return slice(scaled_dot_product_attention(wide[0], wide[1], wide[2], scaled), -1, 0, size);
  }
  Op op(attention_name, {query, key, value, options.attn_mask, options.document_positions});
  const auto prepare = [&](const Tensor& x, const Shape& outer) {
    return as_heads(op.operand(x, dtype), outer, {x.size(-2), x.size(-1)});
  };
  const Qkv in{prepare(query, leading), prepare(key, leadings.of_key), prepare(value, leadings.of_key)};
  Attention attention(options, in[1]);
  const Array out = attention.forward(op, in, visibility_for(options, leading, in));

  const std::array shapes{in[0].shape(), in[1].shape(), in[2].shape(), out.shape()};
  // Gradients are laid out as their inputs were, so that merging their heads copies nothing either.
  const std::array by_token{is_by_token(in[0]), is_by_token(in[1]), is_by_token(in[2])};
  return op.finish(from_heads(out, leading), [attention, shapes, by_token, leadings](Backward& pass) {
    const Array grad = arrays::reshape(pass.grad(), shapes[3]);
    Qkv grads;
    for (int i = 0; i < 3; ++i) {
      grads[i] = by_token[i] ? empty_by_token(shapes[i], grad.dtype(), grad.device())
                             : Array::empty(shapes[i], grad.dtype(), grad.device());
    }
    grads = attention.backward(pass, grad, std::move(grads));
    for (int i = 0; i < 3; ++i) {
      grads[i] = from_heads(grads[i], i == 0 ? leadings.of_query : leadings.of_key);
      pass.give(i, std::move(grads[i]));
    }
  });
}

Tensor packed_self_attention(const Tensor& qkv, std::int64_t heads, const AttentionOptions& options) {
  const DType dtype = half_under_autocast(attention_name, {qkv});
  if (const std::int64_t size = qkv.size(2) / 3 / heads; head_padding(size, qkv.device(), dtype) > 0) {
    const Tensors in =
        unbind(permute(reshape(qkv, {qkv.size(0), qkv.size(1), 3, heads, size}), {2, 0, 3, 1, 4}));
    return flatten(transpose(scaled_dot_product_attention(in[0], in[1], in[2], options), 1, 2), 2);
  }
  Op op(attention_name, {qkv, options.attn_mask, options.document_positions});
  op.note_cast(qkv, dtype);
  const Qkv in = unpack(arrays::contiguous(array_of(qkv), dtype), heads);
  Attention attention(options, in[1]);
  const Array out = attention.forward(op, in, visibility_for(options, {qkv.size(0), heads}, in));
  return op.finish(arrays::reshape(out.transposed(1, 2), {qkv.size(0), qkv.size(1), qkv.size(2) / 3}),
                   [attention, heads](Backward& pass) {
                     Array grad_qkv =
                         Array::empty(pass.input(0).shape, pass.grad().dtype(), pass.grad().device());
                     attention.backward(pass, split_heads(pass.grad(), heads), unpack(grad_qkv, heads));
                     pass.give(0, std::move(grad_qkv));
                   });
}

}  // namespace halftape
