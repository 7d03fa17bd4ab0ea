#include <halftape/dist/data_parallel.h>
#include <halftape/dry_run.h>
#include <halftape/factories.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "autograd/node.h"
#include "backend/arrays.h"
#include "core/capture.h"
#include "core/check.h"
#include "core/observer.h"
#include "dist/roll_call.h"
#include "dist/shards.h"

namespace halftape::dist {
namespace {

struct Bucket {
  Tensors parameters = {};
  std::int64_t elements = 0;
  std::size_t waiting = 0;
  /// Once it has been sent, the parameters' gradients are views of this.
  Array flat = {};
  std::uint64_t version = 0;
};

/// Gathers the gradients into one array, and frees each as it goes. A missing one counts as zeros.
void flatten(Bucket& bucket) {
  const Tensor& first = bucket.parameters[0];
  if (const Array& only = first.impl().leaf()->grad; bucket.parameters.size() == 1 && only.defined()) {
    bucket.flat = arrays::reshape(only, {bucket.elements});
    return;
  }
  bucket.flat = Array::empty({bucket.elements}, first.dtype(), first.device(), MemoryCategory::gradients);
  std::int64_t offset = 0;
  for (const Tensor& parameter : bucket.parameters) {
    Array& grad = leaf_to_change(parameter.impl().edge.node).grad;
    const Array place =
        arrays::reshape(bucket.flat.sliced(0, offset, offset + parameter.numel()), parameter.shape());
    if (grad.defined())
      arrays::copy(place, grad);
    else
      arrays::fill(place, 0);
    grad = place;
    offset += parameter.numel();
  }
}

/// The exchange of one window's gradients. Buckets go in a fixed order, whichever fills first, so that the
/// ranks need not run the same graph.
class Exchange {
 public:
  Exchange(Group& group, const Tensors& parameters, std::size_t bucket_bytes) : group_(group) {
    for (const Tensor& parameter : parameters) {
      if (!parameter.requires_grad()) continue;
      if (group.place().size > 1 && !is_dry_run()) parameter.impl().leaf()->shared_by_ranks = true;
      if (parameter.impl().leaf()->sharding) continue;
      const bool fits =
          !buckets_.empty() && buckets_.back().parameters[0].dtype() == parameter.dtype() &&
          (buckets_.back().elements + parameter.numel()) * size_of(parameter.dtype()) <= bucket_bytes;
      Bucket& bucket = fits ? buckets_.back() : buckets_.emplace_back();
      bucket.parameters.push_back(parameter);
      bucket.elements += parameter.numel();
      ++bucket.waiting;
      bucket_of_[parameter.impl().edge.node.get()] = buckets_.size() - 1;
      layout_ = hash_all(layout_, &parameter - parameters.data(), buckets_.size(), parameter.shape(),
                         parameter.dtype());
    }
  }

  /// Ranks that have frozen other parameters differ in it.
  std::uint64_t layout() const { return layout_; }

  void on_complete(const Node& leaf) {
    if (const auto found = bucket_of_.find(&leaf); found != bucket_of_.end())
      --buckets_[found->second].waiting;
    while (sent_ < buckets_.size() && buckets_[sent_].waiting == 0) send_next();
    if (!is_dry_run()) group_.progress();
  }

  void send_the_rest() {
    while (sent_ < buckets_.size()) send_next();
  }

  void finish(double factor) {
    if (buckets_.empty()) return;
    const Tensor holders = count_holders();
    for (const Bucket& bucket : buckets_) {
      check(bucket.flat.storage().version() == bucket.version,
            "DataParallel: a nested backward pass added to a gradient that had already been sent");
      if (factor != 1) arrays::map_into(bucket.flat, fn::Mul{}, {bucket.flat, factor});
      bucket.flat.storage().mark_written();
    }
    drop_unused(holders);
  }

 private:
  void send_next() {
    Bucket& bucket = buckets_[sent_++];
    for (const Tensor& parameter : bucket.parameters)
      had_gradient_.emplace_back(parameter, parameter.grad().defined());
    flatten(bucket);
    bucket.version = bucket.flat.storage().version();
    if (!is_dry_run()) group_.start_sum(make_tensor(bucket.flat));
  }

  bool had_all() const {
    return std::ranges::all_of(had_gradient_, [](const auto& entry) { return entry.second; });
  }

  /// How many ranks had each gradient. This also waits for the buckets.
  Tensor count_holders() const {
    Tensor mine = ones({std::ssize(had_gradient_)}, {.device = buckets_[0].flat.device()});
    for (std::int64_t i = 0; i < mine.numel(); ++i) {
      if (!had_gradient_[i].second) arrays::fill(array_of(mine).selected(0, i), 0);
    }
    if (is_dry_run()) return mine;
    group_.start_sum(mine);
    group_.wait();
    return mine;
  }

  /// Only a rank that lacked one has to read the counts, and so wait for its GPU.
  void drop_unused(const Tensor& holders) const {
    if (had_all() || is_dry_run()) return;
    const std::vector<float> counts = holders.to_vector<float>();
    for (std::size_t i = 0; i < counts.size(); ++i) {
      if (counts[i] == 0) had_gradient_[i].first.set_grad({});
    }
  }

  Group& group_;
  std::vector<Bucket> buckets_;
  std::map<const Node*, std::size_t> bucket_of_;
  std::uint64_t layout_ = 0;
  std::size_t sent_ = 0;
  std::vector<std::pair<Tensor, bool>> had_gradient_;
};

/// Backward tends to finish them newest first. Every rank takes rank 0's order.
Tensors in_order_of_completion(Group& group, const Tensors& parameters) {
  std::vector<std::int64_t> order(parameters.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::int64_t i) { return array_of(parameters[i]).storage().id(); });
  if (!is_dry_run()) {
    const Tensor shared = from_vector(order, {std::ssize(order)}, {.device = parameters[0].device()});
    broadcast(group, {shared}, "DataParallel's order");
    order = shared.to_vector<std::int64_t>();
  }
  Tensors sorted;
  for (const std::int64_t i : order) sorted.push_back(parameters[i]);
  return sorted;
}

/// An engine takes the address of what it sends, and a tensor whose address is known can never move to
/// shards.
void broadcast_through_copies(Group& group, const Tensors& parameters) {
  if (is_dry_run()) return;
  std::uint64_t layout = 0;
  for (const Tensor& parameter : parameters) layout = hash_all(layout, parameter.shape(), parameter.dtype());
  roll_call(group, {"broadcast", "DataParallel's shards", layout, parameters[0].device()});
  for (const Tensor& parameter : parameters) {
    if (array_of(parameter).is_in_shards()) continue;
    const Tensor copy = parameter.detach().clone();
    group.start_broadcast(copy);
    group.wait();
    parameter.detach().copy_(copy);
  }
}

/// Tells an exchange of the leaves that the next backward pass finishes, but not those of a pass inside it.
class LeafRelay final : public Observer {
 public:
  explicit LeafRelay(Exchange& exchange) : Observer({.finished_leaves = true}), exchange_(exchange) {}

  void on_backward_start(const Engine& engine) override {
    if (outermost_ == nullptr) outermost_ = &engine;
  }

  void on_leaf_finished(const Engine& engine, const Node& leaf) override {
    if (&engine == outermost_) exchange_.on_complete(leaf);
  }

 private:
  Exchange& exchange_;
  const Engine* outermost_ = nullptr;
};

}  // namespace

DataParallel::DataParallel(std::shared_ptr<Group> group, Tensors parameters,
                           const DataParallelOptions& options)
    : group_(std::move(group)), options_(options) {
  check(group_ != nullptr, "DataParallel: expected a group");
  add(std::move(parameters));
}

DataParallel::DataParallel(std::shared_ptr<Group> group, const nn::Module& model,
                           const DataParallelOptions& options)
    : DataParallel(std::move(group), model.parameters(), options) {
  broadcast(*group_, model.buffers(), "DataParallel's buffers");
}

void DataParallel::add(Tensors parameters) {
  std::set<const TensorImpl*> seen;
  for (const Tensor& known : parameters_) seen.insert(&known.impl());
  std::erase_if(parameters, [&](const Tensor& parameter) { return !seen.insert(&parameter.impl()).second; });
  if (parameters.empty()) return;
  Tensors all = parameters_;
  all.insert(all.end(), parameters.begin(), parameters.end());
  for (const Tensor& parameter : parameters) {
    check(parameter.is_leaf(), "DataParallel: the ", parameter.shape(),
          " parameter is the result of a recorded op");
    check(!parameter.requires_grad() || !is_half(parameter.dtype()),
          "DataParallel: expected FP32 master weights, got a ", parameter.dtype(), ' ', parameter.shape(),
          " parameter");
    check(parameter.device() == all[0].device(), "DataParallel: expected all parameters on one device, got ",
          all[0].device(), " and ", parameter.device());
  }
  const int ranks = group_->place().size;
  if (options_.shard && ranks > 1) {
    broadcast_through_copies(*group_, parameters);
    shard(parameters, sharding_over(group_, options_.average ? 1.0 / ranks : 1));
  } else {
    broadcast(*group_, parameters, "DataParallel's parameters");
  }
  parameters_ = in_order_of_completion(*group_, all);
}

void DataParallel::backward(const Tensor& loss) {
  interrupt_capture("talks to other ranks");
  const Device device = parameters_.empty() ? Device::cpu() : parameters_[0].device();
  try {
    check(!out_of_step_,
          "DataParallel: an earlier backward failed on this rank, so it is out of step with the others");
    Exchange exchange(*group_, parameters_, options_.bucket_bytes);
    roll_call(*group_, {"DataParallel::backward", "", exchange.layout(), device});
    out_of_step_ = !is_dry_run();
    try {
      const LeafRelay relay(exchange);
      loss.backward();
    } catch (...) {
      // The others hear of the failure only after their last bucket.
      if (!options_.shard) exchange.send_the_rest();
      throw;
    }
    exchange.send_the_rest();
    roll_call(*group_, {"DataParallel::backward", "the gradients", 0, device});
    exchange.finish(options_.average ? 1.0 / group_->place().size : 1);
    out_of_step_ = false;
  } catch (...) {
    report_failure(*group_, device);
    throw;
  }
}

}  // namespace halftape::dist
