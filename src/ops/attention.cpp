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

/// From types and sizes alone, so that the same call always takes the same kernels.
bool suits_tensor_cores(const Qkv& in) {
  const auto& [query, key, value] = in;
  const std::int64_t size = key.size(3);
  constexpr std::int64_t most_rows = 1 << 30;  // The kernels count them in 32 bits.
  return query.device().is_cuda() && is_half(query.dtype()) && value.size(3) == size &&
         (size == 32 || size == 64 || size == 128) &&
         std::max(query.numel(), key.numel()) / size < most_rows &&
         gpu::properties_or_stand_in(query.device()).compute_capability >= 80;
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

/// One call's settings. It holds no tensors, so a gradient function can keep a copy of it.
class Attention {
 public:
  Attention(const AttentionOptions& options, std::int64_t key_size)
      : scale_(options.scale.value_or(1 / std::sqrt(static_cast<double>(key_size)))),
        causal_(options.is_causal) {
    check(key_size > 0, attention_name, ": expected a positive head size");
    if (checked_probability(attention_name, options.dropout_p) > 0)
      dropout_ = math::DropoutDraw::make(draw_random(), options.dropout_p);
  }

  /// The result is laid out [batch, queries, heads, size], so that merging its heads copies nothing.
  Array forward(Op& op, Qkv in, const Array& mask) {
    op.depends_on(scale_, causal_, dropout_.p, dropout_.random, in[0].shape());
    tensor_cores_ = suits_tensor_cores(in);
    for (Array& array : in) array = with_readable_rows(array, tensor_cores_);
    const auto& [query, key, value] = in;
    const Shape layout{query.size(0), query.size(2), query.size(1), value.size(3)};
    Array out = Array::empty(layout, query.dtype(), query.device()).transposed(1, 2);
    const Array statistics = Array::empty({query.size(0), query.size(1), query.size(2), 2},
                                          compute_dtype(query.dtype()), query.device());
    if (out.numel() > 0 && key.numel() > 0)
      run(out.device(), spec(in, mask, out, statistics));
    else
      arrays::fill(out, 0);
    for (const Array& array : {query, key, value, mask, statistics}) op.save(array);
    if (tensor_cores_) op.save(out);
    return out;
  }

  /// `grad` has the shape that `forward` returned.
  void backward(Backward& pass, const Array& grad, const Qkv& grads) const {
    const Qkv in{pass.saved(0), pass.saved(1), pass.saved(2)};
    const Array mask = pass.saved(3);
    const Array statistics = pass.saved(4);
    if (grad.numel() == 0 || in[1].numel() == 0) {
      for (const Array& nothing : grads) arrays::fill(nothing, 0);
      return;
    }
    const Array out = tensor_cores_ ? pass.saved(5) : Array();
    const Array grad_out = with_readable_rows(grad, tensor_cores_);
    run(grad.device(), AttentionGradSpec{spec(in, mask, grad_out, statistics), heads_of(grads[0]),
                                         heads_of(grads[1]), heads_of(grads[2]), heads_of(out)});
  }

 private:
  AttentionSpec spec(const Qkv& in, const Array& mask, const Array& out, const Array& statistics) const {
    return {.query = heads_of(in[0]),
            .key = heads_of(in[1]),
            .value = heads_of(in[2]),
            .out = heads_of(out),
            .mask = heads_of(mask),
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
            .tensor_cores = tensor_cores_};
  }

  double scale_;
  bool causal_;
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
  const Shape leading =
      broadcast_shapes(attention_name, leading_of(query),
                       broadcast_shapes(attention_name, leading_of(key), leading_of(value)));
  if (leading.size() >= 2)
    warn_of_ambiguous_mask(options.attn_mask, leading[leading.size() - 2], leading[leading.size() - 1]);
  Op op(attention_name, {query, key, value, options.attn_mask});
  const DType dtype = half_under_autocast(attention_name, {query, key, value});
  const auto prepare = [&](const Tensor& x) {
    return as_heads(op.operand(x, dtype), leading, {x.size(-2), x.size(-1)});
  };
  const Qkv in{prepare(query), prepare(key), prepare(value)};
  Attention attention(options, key.size(-1));
  const Array out = attention.forward(op, in, mask_for(options.attn_mask, leading, in));

  const auto unfold = [leading](const Array& x) {
    return arrays::reshape(x, concat_shapes(leading, {x.size(2), x.size(3)}));
  };
  const std::array shapes{in[0].shape(), in[1].shape(), in[2].shape(), out.shape()};
  return op.finish(unfold(out), [attention, shapes, unfold](Backward& pass) {
    const Array grad = arrays::reshape(pass.grad(), shapes[3]);
    Qkv grads;
    for (int i = 0; i < 3; ++i) grads[i] = Array::empty(shapes[i], grad.dtype(), grad.device());
    attention.backward(pass, grad, grads);
    for (int i = 0; i < 3; ++i) {
      grads[i] = unfold(grads[i]);
      pass.give(i, std::move(grads[i]));
    }
  });
}

Tensor packed_self_attention(const Tensor& qkv, std::int64_t heads, const AttentionOptions& options) {
  Op op(attention_name, {qkv, options.attn_mask});
  const DType dtype = half_under_autocast(attention_name, {qkv});
  op.note_cast(qkv, dtype);
  const Qkv in = unpack(arrays::contiguous(array_of(qkv), dtype), heads);
  Attention attention(options, in[1].size(3));
  const Array out = attention.forward(op, in, mask_for(options.attn_mask, {qkv.size(0), heads}, in));
  return op.finish(arrays::reshape(out.transposed(1, 2), {qkv.size(0), qkv.size(1), qkv.size(2) / 3}),
                   [attention, heads](Backward& pass) {
                     Array grad_qkv =
                         Array::empty(pass.input(0).shape, pass.grad().dtype(), pass.grad().device());
                     attention.backward(pass, split_heads(pass.grad(), heads), unpack(grad_qkv, heads));
                     pass.give(0, std::move(grad_qkv));
                   });
}

}  // namespace halftape
