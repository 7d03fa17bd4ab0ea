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
namespace halftape::nn {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// How a module's calls save memory.
struct SaveOption {
  /// It adds to the policy of the caller.
  SavePolicy policy = {};
  /// Which of the module's `parts` are checkpoints.
  std::vector<std::string> parts = {};
  /// Whether the whole call is one.
  bool checkpoint = false;

  bool operator==(const SaveOption&) const = default;
};

/// A layer or a model. Derive from it, register its parts in the constructor and override `forward`.
/// Call it as `module(x)`: calling `forward` directly bypasses checkpointing and mixed precision.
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

  /// Override to offer this module to `apply_gradient_checkpointing`.
  virtual bool supports_checkpointing() const { return false; }
  /// What a call runs once this module is checkpointed. By default, all of `forward` as one segment.
  virtual Tensor checkpoint_forward(const Tensor& x);
  /// A model's own way to checkpoint a share of itself. By default, see `apply_gradient_checkpointing`.
  virtual void gradient_checkpointing_enable(double ratio);
  void set_checkpointed(bool checkpointed);
  bool is_checkpointed() const;
  /// Override to name the pieces that `forward` runs through `part`, each of which can be a checkpoint.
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

  /// The scopes that a call of a module opens: its mixed precision and its save policy.
  class CallScope {
   public:
    explicit CallScope(const Module& module);
    ~CallScope();
    CallScope(const CallScope&) = delete;
    CallScope& operator=(const CallScope&) = delete;

   private:
    std::optional<Autocast> autocast_;
    SaveScope saving_;
    const void* caller_;
  };

  /// Runs an entry point that has other arguments than `forward` the way a call runs `forward`.
  template <class Fn, class... Inputs>
  auto call(Fn fn, const Inputs&... inputs) {
    const CallScope scope(*this);
    return checkpoint_if(is_checkpointed(), fn, inputs...);
  }

  /// `fn(inputs...)`, as a checkpoint if the save option names this part. `fn` may capture `this`.
  template <class Fn, class... Inputs>
  auto part(std::string_view name, Fn fn, const Inputs&... inputs) {
    return checkpoint_if(is_part_checkpointed(name), fn, inputs...);
  }

 private:
  template <class Fn, class... Inputs>
  auto checkpoint_if(bool wanted, Fn fn, const Inputs&... inputs) {
    if (!wanted) return fn(inputs...);
    return checkpoint([fn, alive = keep_for_replay()](auto&... args) { return (alive(), fn(args...)); },
                      inputs...);
  }

  bool is_part_checkpointed(std::string_view name) const;

  struct State;

  void add_child(const std::string& name, std::shared_ptr<Module> module);

  /// These two list a tied tensor under each of its names.
  NamedTensors collect(NamedTensors State::*list) const;
  NamedTensors parameters_and_buffers() const;
  State& state() const;
  State& state_to_change();

  std::shared_ptr<State> state_;
};

}  // namespace halftape::nn

namespace halftape {

/// Calls the model's `gradient_checkpointing_enable(ratio)`. Unless the model overrides it, that
/// checkpoints `ratio` (rounded to the nearest count, evenly spread) of the outermost modules that support
/// it, and no others.
void apply_gradient_checkpointing(nn::Module& model, double ratio = 0.5);

}  // namespace halftape
#pragma GCC visibility pop
