#pragma once

#include <halftape/autocast.h>
#include <halftape/checkpoint.h>
#include <halftape/saving.h>
#include <halftape/state_dict.h>
#include <halftape/tensor.h>

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::detail {
struct Site;
}

namespace halftape::nn {

struct ModuleState;

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

using halftape::SaveOption;

/// A layer or a model. Derive from it, register its parts in the constructor and override `forward`.
/// Call it as `module(x)`, which is a `region` named by the module's path. Calling `forward` directly
/// bypasses plans, checkpoints and mixed precision. For other arguments or results, derive from `ModuleOf`.
class Module : public std::enable_shared_from_this<Module> {
 public:
  using NamedChildren = std::vector<std::pair<std::string, std::shared_ptr<Module>>>;

  Module();
  Module(Module&& other) noexcept;
  Module& operator=(Module&& other) noexcept;
  virtual ~Module();

  Tensor operator()(const Tensor& x);
  virtual Tensor forward(const Tensor& x);

  /// Dotted names, parents first. A tied weight is listed once, under its first name. Listing parameters
  /// while one is lazy is an error that names it.
  NamedTensors named_parameters() const;
  NamedTensors named_buffers() const;
  Tensors parameters() const;
  Tensors buffers() const;
  const NamedChildren& named_children() const;
  /// The parameters and buffers that have no values yet.
  std::vector<std::string> lazy_names() const;

  /// The parameters and buffers, off the tape. They share their storage with the module's own.
  StateDict state_dict() const;
  /// Checks every key and shape, then copies the values in, converting their types. A tied weight may come
  /// under any of its names. A lazy tensor takes the stored size.
  LoadResult load_state_dict(const StoredStateDict& stored, const LoadOptions& options = {});

  /// Moves parameters, gradients and buffers. Existing handles and ties stay valid.
  Module& to(Device device);
  /// Converts the floating ones. Optimisers need FP32 parameters: train in half precision with `Autocast`.
  Module& to(DType dtype);
  virtual Module& train(bool training = true);
  Module& eval() { return train(false); }
  /// During a replay, the mode that the forward saw.
  bool is_training() const;
  /// Frees the gradients.
  void zero_grad() const;
  /// Stops training the parameters that `pattern` names, and frees their gradients. A pattern names a
  /// parameter or a module, as in "layer1", "blocks.[0-3]" or "*.bias". One that names nothing is an error.
  Module& freeze(const std::string& pattern = "*");
  /// The reverse: `model.freeze().unfreeze("head")` trains the head alone.
  Module& unfreeze(const std::string& pattern = "*");

  /// Override to offer this module to `apply_gradient_checkpointing`.
  virtual bool supports_checkpointing() const { return false; }
  /// What a call runs once this module is checkpointed. By default, all of `forward` is one checkpoint.
  virtual Tensor checkpoint_forward(const Tensor& x);
  /// A model's own way to checkpoint a share of itself. By default, see `apply_gradient_checkpointing`.
  virtual void gradient_checkpointing_enable(double ratio);
  void set_checkpointed(bool checkpointed);
  bool is_checkpointed() const;
  /// Override to name the regions that `forward` runs through `part`, for `set_save_option`.
  virtual std::vector<std::string> parts() const { return {}; }
  void set_save_option(const SaveOption& option);
  SaveOption save_option() const;

  /// Whether a call outside any `Autocast` scope opens one. See `enable_mixed_precision`.
  void set_mixed_precision(bool enabled);

  /// For a closure that `checkpoint` will replay: it keeps a module that a `shared_ptr` owns alive, and
  /// calling it throws if any other has been destroyed or moved.
  std::function<void()> keep_for_replay() const;

 protected:
  /// Each returns its argument, to be kept in a member. To tie weights, register one tensor twice. By default
  /// a parameter requires a gradient, unless it has been frozen.
  Tensor register_parameter(const std::string& name, const Tensor& tensor,
                            std::optional<bool> requires_grad = {});
  Tensor register_buffer(const std::string& name, const Tensor& tensor);
  /// In `shape`, -1 is a size that is not known yet. `forward` should `materialize` one that `is_lazy`.
  Tensor register_lazy_parameter(const std::string& name, const Shape& shape, bool requires_grad = true);
  Tensor register_lazy_buffer(const std::string& name, const Shape& shape);

  template <std::derived_from<Module> M>
  std::shared_ptr<M> register_module(const std::string& name, std::shared_ptr<M> module) {
    add_child(name, module);
    return module;
  }

  template <std::derived_from<Module> M>
  std::shared_ptr<M> register_module(const std::string& name, M module) {
    return register_module(name, std::make_shared<M>(std::move(module)));
  }

  /// The scopes that a call of a module opens: its mixed precision and its region.
  class CallScope {
   public:
    explicit CallScope(const Module& module, const Tensor* input = nullptr);
    ~CallScope();
    CallScope(const CallScope&) = delete;
    CallScope& operator=(const CallScope&) = delete;

    const detail::RegionScope& region() const { return region_; }

   private:
    detail::RegionScope region_;
    std::optional<Autocast> autocast_;
    std::shared_ptr<const detail::Site> callers_site_;
  };

  /// Runs an entry point that has other arguments than `forward` the way a call runs `forward`.
  template <class Fn, class... Inputs>
  auto call(Fn fn, const Inputs&... inputs) {
    return run_in(CallScope(*this).region(), fn, inputs...);
  }

  /// A `region` that is a checkpoint if the save option names this part. `fn` may use `this`.
  template <class Fn, class... Inputs>
  auto part(std::string_view name, Fn fn, const Inputs&... inputs) {
    return run_in(detail::RegionScope(name, {}, is_part_checkpointed(name)), fn, inputs...);
  }

 private:
  friend struct ModuleState;

  template <class Fn, class... Inputs>
  auto run_in(const detail::RegionScope& region, Fn fn, const Inputs&... inputs) {
    if (!region.is_checkpoint()) return fn(inputs...);
    return detail::call_for_replay(
        [fn, alive = keep_for_replay()](auto&... args) { return (alive(), fn(args...)); }, inputs...);
  }

  bool is_part_checkpointed(std::string_view name) const;

  void add_child(const std::string& name, std::shared_ptr<Module> module);

  /// These two list a tied tensor under each of its names.
  NamedTensors collect(NamedTensors ModuleState::*list) const;
  NamedTensors parameters_and_buffers() const;
  Tensors parameters_matching(std::string_view caller, const std::string& pattern) const;
  ModuleState& state() const;
  ModuleState& state_to_change();

  std::shared_ptr<ModuleState> state_;
};

template <class Signature>
class ModuleOf;

/// A module with several inputs or outputs. Override `forward` with this signature, and call `module(a, b)`.
template <class Result, class... Inputs>
class ModuleOf<Result(Inputs...)> : public Module {
  static_assert(!std::same_as<void(Inputs...), void(const Tensor&)> || std::same_as<Result, Tensor>,
                "take a lone Tensor by value: forward(const Tensor&) always returns one Tensor");

 public:
  using Module::forward;
  virtual Result forward(Inputs... inputs) = 0;  // NOLINT(modernize-use-override): only some signatures do

  Result operator()(Inputs... inputs) {
    return call([this](const auto&... given) { return this->forward(given...); }, inputs...);
  }
};

}  // namespace halftape::nn

namespace halftape {

/// Calls the model's `gradient_checkpointing_enable(ratio)`. Unless the model overrides it, that
/// checkpoints `ratio` (rounded to the nearest count, evenly spread) of the outermost modules that support
/// it, and no others.
void apply_gradient_checkpointing(nn::Module& model, double ratio = 0.5);

}  // namespace halftape
#pragma GCC visibility pop
