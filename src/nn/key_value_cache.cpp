#include <halftape/autograd.h>
#include <halftape/factories.h>
#include <halftape/nn/key_value_cache.h>
#include <halftape/ops.h>

#include <algorithm>

#include "core/check.h"

namespace halftape::nn {
namespace {

Tensor appended(Tensor& store, std::int64_t size, const Tensor& more) {
  const std::int64_t total = size + more.size(2);
  const auto is_alike = [&](int dim) { return store.size(dim) == more.size(dim); };
  const bool continues =
      store.defined() && store.dtype() == more.dtype() && std::ranges::all_of(Dims{0, 1, 3}, is_alike);
  if (size > 0 && !continues)
    fail("KeyValueCache: it holds ", store.dtype(), ' ', store.shape(), ", which ", more.dtype(), ' ',
         more.shape(), " cannot follow");
  if (!continues || total > store.size(2)) {
    // Growing by half keeps the copying linear in the length.
    const Tensor larger =
        empty({more.size(0), more.size(1), total + total / 2, more.size(3)}, {more.dtype(), more.device()});
    if (size > 0) slice(larger, 2, 0, size).copy_(slice(store, 2, 0, size));
    store = larger;
  }
  slice(store, 2, size, total).copy_(more);
  return slice(store, 2, 0, total);
}

}  // namespace

std::pair<Tensor, Tensor> KeyValueCache::append(const Tensor& key, const Tensor& value) {
  check(!is_grad_enabled(), "KeyValueCache: no gradient passes through a cache, so use it under NoGrad");
  check(key.dim() == 4 && value.dim() == 4 && key.size(2) == value.size(2),
        "KeyValueCache: expected keys and values [batch, heads, length, size], got ", key.shape(), " and ",
        value.shape());
  std::pair all{appended(keys_, size_, key), appended(values_, size_, value)};
  size_ += key.size(2);
  return all;
}

void KeyValueCache::truncate(std::int64_t size) { size_ = std::clamp<std::int64_t>(size, 0, size_); }

}  // namespace halftape::nn
