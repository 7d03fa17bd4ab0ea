#include "nn/state_dict.h"

#include <halftape/nn/lazy.h>

#include <set>

#include "core/dry.h"
#include "core/text.h"
#include "nn/lazy.h"

namespace halftape {
namespace {

template <class Dict>
Dict keys_under(const Dict& state, std::string_view prefix) {
  const std::string start = concat(prefix, prefix.empty() || prefix.ends_with('.') ? "" : ".");
  Dict kept;
  for (auto entry = state.lower_bound(start); entry != state.end() && entry->first.starts_with(start);
       ++entry)
    kept.emplace(entry->first.substr(start.size()), entry->second);
  return kept;
}

void check_fits(std::string_view context, const std::string& name, const Tensor& target,
                const StoredTensor& source) {
  const Shape& shape = nn::declared_shape(target);
  check(nn::matches_declared(source.shape, shape), context, ": expected '", name, "' to be ", shape, ", got ",
        source.shape);
  check(is_floating(source.dtype) == is_floating(target.dtype()), context, ": expected '", name, "' to be ",
        target.dtype(), ", got ", source.dtype);
}

/// Here NaN equals NaN.
bool same_values(const StoredTensor& a, const StoredTensor& b) {
  if (a.shape != b.shape) return false;
  const Tensor x = a.read().to(Device::cpu());
  const Tensor y = b.read().to(Device::cpu());
  return x.numel() == 0 || !max(ne(x, y) & (eq(x, x) | eq(y, y))).item<bool>();
}

}  // namespace

StoredStateDict::StoredStateDict(const StateDict& tensors) {
  for (const auto& entry : tensors) {
    const Tensor& tensor = entry.second;
    check(tensor.defined(), "state dict: '", entry.first, "' is undefined");
    emplace(entry.first, StoredTensor{tensor.shape(), tensor.dtype(), [tensor] { return tensor.detach(); }});
  }
}

StateDict filter_state_dict(const StateDict& state, std::string_view prefix) {
  return keys_under(state, prefix);
}

StoredStateDict filter_state_dict(const StoredStateDict& state, std::string_view prefix) {
  return keys_under(state, prefix);
}

void insert_under(StateDict& state, const std::string& prefix, const StateDict& part) {
  for (const auto& [name, tensor] : part) state.emplace(concat(prefix, '.', name), tensor);
}

CheckedLoad::CheckedLoad(const nn::NamedTensors& targets, const StoredStateDict& stored,
                         const LoadOptions& options, std::string_view context) {
  std::map<const TensorImpl*, std::size_t> copy_of;
  std::set<std::string_view> names;
  for (const auto& [name, target] : targets) {
    names.insert(name);
    const auto found = stored.find(name);
    if (found == stored.end()) continue;
    check_fits(context, name, target, found->second);
    const auto [position, is_first] = copy_of.try_emplace(&target.impl(), copies_.size());
    if (is_first) copies_.push_back({target, name, &found->second});
    const Copy& first = copies_[position->second];
    check(is_first || dry_state != nullptr || same_values(*first.source, found->second), context, ": '",
          first.name, "' and '", name, "' are one tied tensor, but their values differ");
  }
  for (const auto& [name, target] : targets) {
    if (copy_of.try_emplace(&target.impl()).second) result_.missing_keys.push_back(name);
  }
  for (const auto& entry : stored) {
    if (!names.contains(entry.first)) result_.unexpected_keys.push_back(entry.first);
  }
  check(!options.strict || (result_.missing_keys.empty() && result_.unexpected_keys.empty()), context,
        ": missing keys: ", listing(result_.missing_keys),
        "; unexpected keys: ", listing(result_.unexpected_keys));
}

LoadResult CheckedLoad::apply() const {
  for (const Copy& copy : copies_) {
    const Tensor values = copy.source->read().detach();
    if (nn::is_lazy(copy.target))
      nn::materialize(copy.target, values);
    else
      copy.target.detach().copy_(values);
  }
  return result_;
}

}  // namespace halftape
