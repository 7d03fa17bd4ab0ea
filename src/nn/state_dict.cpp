#include "nn/state_dict.h"

#include <halftape/memory.h>
#include <halftape/nn/lazy.h>

#include <algorithm>
#include <set>

#include "autograd/node.h"
#include "core/log.h"
#include "core/shape.h"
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

/// Null unless it can be read in pieces.
const RowReader* rows_of(const StoredTensor& stored) {
  const auto* reader = stored.read.target<RowReader>();
  return reader != nullptr && reader->shape == stored.shape ? reader : nullptr;
}

/// Calls `body(begin, end)` for runs of rows that are small beside the tensor. A step has room for those
/// where its gradients will be, so a load stays within the step's budget.
template <class Body>
void for_each_piece(const StoredTensor& stored, const Body& body) {
  const std::size_t bytes = stored.shape.numel() * size_of(stored.dtype);
  const auto pieces = static_cast<std::int64_t>(bytes / std::clamp(bytes / 8, 64 * KiB, 16 * MiB)) + 1;
  const std::int64_t rows = stored.shape[0];
  const std::int64_t step = ceil_div(rows, pieces);
  for (std::int64_t begin = 0; begin < rows; begin += step) body(begin, std::min(begin + step, rows));
}

/// Here NaN equals NaN.
bool same_values(const Tensor& a, const Tensor& b) {
  const Tensor x = a.to(Device::cpu());
  const Tensor y = b.to(Device::cpu());
  return x.numel() == 0 || !max(ne(x, y) & (eq(x, x) | eq(y, y))).item<bool>();
}

bool same_values(const StoredTensor& a, const StoredTensor& b) {
  if (a.shape != b.shape) return false;
  if (rows_of(a) == nullptr || rows_of(b) == nullptr) return same_values(a.read(), b.read());
  bool same = true;
  for_each_piece(a, [&](std::int64_t begin, std::int64_t end) {
    same = same && same_values(rows_of(a)->rows(begin, end), rows_of(b)->rows(begin, end));
  });
  return same;
}

/// A tensor whose home is a file can wait in the one that it is loaded from. Returns whether it now does.
bool point_to_file(const Array& target, const StoredTensor& source) {
  const RowReader* reader = rows_of(source);
  Storage& storage = target.storage();
  const bool is_whole = target.is_contiguous() && target.numel() * size_of(target.dtype()) == storage.size();
  if (storage.home() != Home::file || reader == nullptr || !reader->place.file ||
      source.dtype != target.dtype() || !is_whole || !storage.is_in(*Pool::of(target.device())))
    return false;
  storage.away().point_to(reader->place);
  storage.mark_written(storage.id());
  return true;
}

void copy_stored(const Tensor& target, const StoredTensor& source) {
  if (point_to_file(array_of(target), source)) return;
  if (nn::is_lazy(target)) {
    nn::materialize(target, source.read().detach());
  } else if (const RowReader* reader = rows_of(source)) {
    for_each_piece(source, [&](std::int64_t begin, std::int64_t end) {
      slice(target.detach(), 0, begin, end).copy_(reader->rows(begin, end));
    });
  } else {
    target.detach().copy_(source.read().detach());
  }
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
    const bool takes_values = !array_of(target).storage().is_phantom();
    check(is_first || !takes_values || same_values(*first.source, found->second), context, ": '", first.name,
          "' and '", name, "' are one tied tensor, but their values differ");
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
  for (const Copy& copy : copies_) copy_stored(copy.target, *copy.source);
  if (copies_.empty() && !result_.missing_keys.empty()) {
    write_log(LogLevel::warning,
              concat("load_state_dict: no key matched, so nothing was loaded; expected ",
                     listing(result_.missing_keys), "; got ", listing(result_.unexpected_keys)));
  }
  return result_;
}

}  // namespace halftape
