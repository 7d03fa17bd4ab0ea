#include "saving/casts.h"

#include <algorithm>
#include <bit>
#include <map>
#include <memory>

#include "autograd/node.h"
#include "backend/arrays.h"
#include "core/capture.h"
#include "core/check.h"
#include "core/lasting.h"
#include "saving/checkpoint.h"
#include "saving/recipe.h"

namespace halftape {
namespace {

class CastCache {
 public:
  Array get(const Array& weight, DType dtype) {
    const Storage& storage = weight.storage();
    const Stream stream = current_stream(weight.device());
    bool any_stale = false;
    for (auto [found, end] = casts_.equal_range(storage.id()); found != end; ++found) {
      const Cast& cast = found->second;
      const bool same_view = cast.offset == weight.offset() && cast.strides == weight.strides() &&
                             cast.value.shape() == weight.shape();
      // A graph must hold the casts that it uses, since the weights will change between its launches.
      const bool in_graph =
          active_capture == nullptr || cast.value.storage().id() >= active_capture->first_storage;
      if (same_view && in_graph && cast.value.dtype() == dtype && cast.stream == stream && !cast.stale())
        return cast.value;
      any_stale |= cast.stale();
    }
    // A sweep for every new cast would make a deep model's forward quadratic.
    if (any_stale || casts_.size() < 64 || std::has_single_bit(casts_.size()))
      std::erase_if(casts_, [](const auto& entry) { return entry.second.stale(); });
    Array value = arrays::clone(weight, dtype, MemoryCategory::weights);
    // The cache would keep alive what the checkpoint is there to drop.
    if (is_dropping_saves()) return value;
    casts_.emplace(storage.id(), Cast{weight.shared_storage(), storage.version(), weight.offset(),
                                      weight.strides(), stream, value});
    return value;
  }

  void open_scope() { ++open_scopes_; }
  void close_scope() {
    if (--open_scopes_ == 0) casts_.clear();
  }

 private:
  struct Cast {
    std::weak_ptr<Storage> source;
    std::uint64_t version;
    std::int64_t offset;
    Strides strides;
    Stream stream;
    Array value;

    bool stale() const {
      const std::shared_ptr<Storage> storage = source.lock();
      return !storage || storage->version() != version;
    }
  };

  std::multimap<std::uint64_t, Cast> casts_;  // By storage id.
  int open_scopes_ = 0;
};

CastCache& cast_cache() {
  thread_local CastCache cache;
  note_change(std::shared_ptr<CastCache>(std::shared_ptr<void>(), &cache));
  return cache;
}

bool is_weight(const Tensor& tensor) {
  const Array& array = array_of(tensor);
  return (array.storage().category() == MemoryCategory::weights && !array.overlaps_itself()) ||
         (tensor.is_leaf() && tensor.requires_grad());
}

AutocastState nested_state(const AutocastOptions& options) {
  if (options.dtype && options.enabled) {
    check(is_half(*options.dtype), "Autocast: expected f16 or bf16, got ", *options.dtype);
  }
  AutocastState state = execution_state().autocast;
  const auto apply = [&](AutocastState::Setting& setting) {
    setting.enabled = options.enabled;
    if (options.dtype && is_half(*options.dtype)) setting.dtype = options.dtype;
  };
  if (options.devices.empty()) std::ranges::for_each(state.devices, apply);
  for (const Device device : options.devices) apply(state.devices.on(device));
  state.cache = options.cache.value_or(state.cache);
  state.in_scope = true;
  return state;
}

}  // namespace

AutocastScope::AutocastScope(const AutocastState& state) : state_(execution_state().autocast, state) {
  cast_cache().open_scope();
}

AutocastScope::~AutocastScope() { cast_cache().close_scope(); }

Array cast_off_tape(const Tensor& tensor, DType dtype) {
  const Array& array = array_of(tensor);
  if (array.dtype() == dtype) return array;
  if (!is_weight(tensor)) {
    Array cast = arrays::clone(array, dtype);
    extend_recipe(cast, array, [dtype](const Array& source) { return arrays::clone(source, dtype); });
    return cast;
  }
  const auto cast_weight = [dtype](const std::vector<Array>& weight) {
    return arrays::clone(weight[0], dtype, MemoryCategory::weights);
  };
  // The cast of a weight that is away leaves the device with it.
  if (save_policy().recompute_casts || array.is_away()) {
    Array cast = cast_weight({array});
    offer_recipe_from_weight(cast, array, cast_weight);
    return cast;
  }
  const AutocastState& state = execution_state().autocast;
  return state.in_scope && state.cache ? cast_cache().get(array, dtype) : cast_weight({array});
}

struct Autocast::Scope : AutocastScope {
  using AutocastScope::AutocastScope;
};

Autocast::Autocast(const AutocastOptions& options) : scope_(std::make_unique<Scope>(nested_state(options))) {}
Autocast::~Autocast() = default;

DType default_dtype(bool enabled, Device device) {
  if (!enabled) return DType::f32;
  return device.is_cpu() || device_properties(device).supports_bf16 ? DType::bf16 : DType::f16;
}

std::optional<DType> autocast_dtype(Device device) {
  const AutocastState::Setting& setting = execution_state().autocast.devices.on(device);
  if (!setting.enabled) return std::nullopt;
  return setting.dtype ? *setting.dtype : default_dtype(true, device);
}

}  // namespace halftape
