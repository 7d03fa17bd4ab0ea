#include <halftape/tape.h>

#include <algorithm>
#include <map>

#include "autograd/node.h"
#include "autograd/site.h"
#include "core/check.h"

namespace halftape {
namespace {

/// The names that `TapeOptions` gives to nodes and to modules, by their addresses.
class TapeNames {
 public:
  explicit TapeNames(const TapeOptions& options) {
    add_tensors(options.names);
    if (options.model == nullptr) return;
    add_tensors(options.model->named_parameters());
    add_children(*options.model, "");
  }

  std::string of(const Node& node) const {
    auto found = names_.find(&node);
    if (found == names_.end() && !node.leaf) found = names_.find(Site::of(node.site).module);
    return found != names_.end() ? found->second : "";
  }

 private:
  void add_tensors(const nn::NamedTensors& tensors) {
    for (const auto& [name, tensor] : tensors) {
      if (const Node* node = tensor.impl().edge.node.get()) names_.try_emplace(node, name);
    }
  }

  void add_children(const nn::Module& module, const std::string& prefix) {
    for (const auto& [name, child] : module.named_children()) {
      if (names_.try_emplace(child.get(), prefix + name).second) add_children(*child, prefix + name + '.');
    }
  }

  std::map<const void*, std::string> names_;
};

/// `checkpoint` is the one in which the slot was made, if any.
Saving saving_of(const SavedTensor& slot, const CheckpointMark* checkpoint) {
  if (slot.restorer() == nullptr) return Saving::kept;
  if (slot.restorer()->is_on_host()) return Saving::offloaded;
  if (checkpoint == nullptr) return Saving::recomputed;
  // A replay makes again only what its forward made. The rest is an input, or something that it captured.
  const std::uint64_t storage = slot.origin().storage;
  for (; checkpoint != nullptr; checkpoint = checkpoint->outer.get()) {
    if (storage >= checkpoint->first_new_storage) return Saving::recomputed;
    for (const auto& weak : checkpoint->inputs) {
      const std::shared_ptr<SavedTensor> input = weak.lock();
      if (input && input->origin().storage == storage) return saving_of(*input, checkpoint->outer.get());
    }
  }
  // Autocast's copy of a weight lasts only as long as the scope that cached it.
  return slot.origin().elsewhere.expired() ? Saving::recomputed : Saving::kept;
}

void describe_saved(std::vector<SavedInfo>& list, const std::shared_ptr<SavedTensor>& slot,
                    const CheckpointMark* checkpoint) {
  if (!slot) return;
  const Saving how = saving_of(*slot, checkpoint);
  list.push_back({.shape = slot->layout().shape(),
                  .dtype = slot->layout().dtype(),
                  .bytes = slot->origin().bytes,
                  .how = how,
                  .restored = how != Saving::kept && slot->has_value(),
                  .is_weight = slot->origin().category == MemoryCategory::weights,
                  .storage = slot->origin().storage});
}

/// Adds each checkpoint to the list when it is first met, after those around it.
class CheckpointIndex {
 public:
  explicit CheckpointIndex(std::vector<TapeSegment>& segments) : segments_(segments) {}

  std::optional<std::size_t> of(const CheckpointMark* mark) {
    if (mark == nullptr) return std::nullopt;
    if (const auto found = indices_.find(mark); found != indices_.end()) return found->second;
    TapeSegment segment{of(mark->outer.get())};
    for (const auto& input : mark->inputs) describe_saved(segment.inputs, input.lock(), mark->outer.get());
    segments_.push_back(std::move(segment));
    return indices_[mark] = segments_.size() - 1;
  }

 private:
  std::vector<TapeSegment>& segments_;
  std::map<const CheckpointMark*, std::size_t> indices_;
};

}  // namespace

std::string_view to_string(Saving saving) {
  return saving == Saving::kept ? "kept" : saving == Saving::recomputed ? "recomputed" : "offloaded";
}

Tape::Tape(const Tensor& output, const TapeOptions& options) {
  const TapeNames names(options);
  CheckpointIndex segments(segments_);
  std::vector<std::shared_ptr<Node>> nodes = nodes_behind({output});
  std::ranges::reverse(nodes);
  for (const std::shared_ptr<Node>& node : nodes) {
    TapeEntry entry{.op = node->name,
                    .name = names.of(*node),
                    .id = node->sequence,
                    .is_leaf = node->leaf != nullptr,
                    .is_cast = node->name == "cast",
                    .freed = !node->leaf && !node->gradient,
                    .segment = segments.of(Site::of(node->site).checkpoint.get())};
    for (const Edge& input : node->inputs) {
      if (input.node) entry.inputs.push_back({*index_of(input.node->sequence), input.output, input.cast_to});
    }
    for (const TensorMeta& meta : node->outputs)
      entry.outputs.push_back({meta.shape, meta.dtype, meta.device});
    for (const auto& slot : node->saved)
      describe_saved(entry.saved, slot, Site::of(node->site).checkpoint.get());
    entries_.push_back(std::move(entry));
  }
}

const TapeEntry& Tape::operator[](std::size_t index) const {
  check(index < size(), "Tape: expected an index under ", size(), ", got ", index);
  return entries_[index];
}

std::optional<std::size_t> Tape::index_of(std::uint64_t id) const {
  const auto found = std::ranges::lower_bound(entries_, id, {}, &TapeEntry::id);
  if (found == entries_.end() || found->id != id) return std::nullopt;
  return found - entries_.begin();
}

std::size_t Tape::bytes(Saving how) const {
  std::map<std::uint64_t, const SavedInfo*> by_storage;
  const auto note = [&](const std::vector<SavedInfo>& list) {
    for (const SavedInfo& saved : list) {
      const SavedInfo*& counted = by_storage[saved.storage];
      if (counted == nullptr || saved.how == Saving::kept) counted = &saved;
    }
  };
  for (const TapeSegment& segment : segments_) note(segment.inputs);
  for (const TapeEntry& entry : entries_) note(entry.saved);
  std::size_t total = 0;
  for (const auto& [storage, saved] : by_storage)
    total += saved->how == how && !saved->is_weight ? saved->bytes : 0;
  return total;
}

}  // namespace halftape
