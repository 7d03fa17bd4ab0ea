#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "random/catalog.h"
#include "random/rounding.h"
#include "random/seeds.h"
#include "support/tensors.h"

namespace halftape::programs {
namespace {

/// What the programs were seen to do as they ran.
class Census {
 public:
  void take(const Program& program) {
    views_.clear();
    run(program, {}, [&](const Step& step, const Call& call) {
      Tensors results = as_written(step, call);
      note_call(step, call, results[0]);
      return results;
    });
    note_scopes(program.steps, {});
    const std::vector<Value> read = values_read(program.steps);
    for (const Input& leaf : program.leaves) {
      const auto uses = std::ranges::count(read, leaf.value);
      note_if(leaf.trainable && uses > 1, "a leaf used again");
      note_if(!leaf.trainable && is_floating(leaf.dtype) && uses > 0, "a frozen leaf");
    }
    note_if(program.pass == Pass::grad, "grad");
    note_if(program.pass == Pass::backward_in_two_halves, "a retained graph");
  }

  std::set<std::string> seen;
  /// The outer scope and the inner one.
  std::set<std::pair<std::string, std::string>> nestings;

 private:
  void note_if(bool condition, const std::string& feature) {
    if (condition) seen.insert(feature);
  }

  void note_call(const Step& step, const Call& call, const Tensor& result) {
    // An op that can have a gradient counts only where it has one to give.
    const bool has_none = !is_floating(result.dtype()) || step.name == "detach";
    note_if(result.numel() > 0 && (result.requires_grad() || has_none), step.name);
    seen.insert(std::string(to_string(result.dtype())));
    if (!result.requires_grad()) return;

    const std::optional<DType> half = autocast_dtype(Device::cpu());
    if (half && op_named(step.name).arithmetic == Arithmetic::multiplies_matrices && result.dtype() == *half)
      seen.insert("a product cast to " + std::string(to_string(*half)));
    note_if(is_recomputing(), "a replay");
    note_if(is_recomputing() && half, "a replay under autocast");
    note_if(is_recomputing() && step.name == "dropout", "a replayed dropout");
    note_if(save_policy().recompute_activations && step.name == "gelu", "a recomputed activation");
    note_if(save_policy().recompute_norms && step.name == "layer_norm", "a recomputed norm");
    note_if(save_policy().recompute_casts && half && step.name == "linear", "a recomputed cast");

    for (const Tensor& x : call.tensors) {
      if (!x.defined()) continue;
      note_if(x.numel() == 0, "an empty operand");
      note_if(x.dim() == 0, "an operand with no dimensions");
      note_if(x.numel() > 1 && std::ranges::count(x.shape(), 1) > 0, "a dimension of size 1");
      note_if(!x.is_contiguous(), "a strided operand");
    }
    if (call[0].defined() && result.numel() > 0 && !result.is_same(call[0]) &&
        result.data_ptr() == call[0].data_ptr()) {
      note_if(views_.contains(std::get<Value>(call.arguments[0]).id), "a view of a view");
      views_.insert(step.results[0].id);
    }
    if (step.name == "add" || step.name == "mul") {
      const bool both = call[0].defined() && call[1].defined();
      note_if(!both, "a scalar operand");
      note_if(both && call[0].numel() != call[1].numel(), "a broadcast");
      note_if(both && call[0].dtype() != call[1].dtype(), "mixed types");
    }
    if (step.name == "maximum" || step.name == "minimum")
      note_if(magnitude(call.operand(0) == call.operand(1)) > 0, "a tie");
  }

  void note_scopes(const std::vector<Step>& steps, const std::string& outer) {
    for (const Step& step : steps) {
      if (!step.is_scope()) continue;
      const bool disables = step.name == "autocast" && !autocast_options(step).enabled;
      const std::string name = disables ? "disabled autocast" : step.name;
      nestings.emplace(outer, name);
      note_if(name == "checkpoint" && step.arguments.empty(), "a checkpoint that only captures");
      note_if(name == "checkpoint" && !step.arguments.empty(), "a checkpoint with inputs");
      note_scopes(step.body, name);
    }
  }

  std::set<int> views_;
};

TEST(RandomPrograms, CoverEveryOpAndFeature) {
  Census census;
  for (int seed = 0; seed < cpu_programs; ++seed) census.take(generate(seed));

  for (const CatalogOp& op : catalog()) EXPECT_TRUE(census.seen.contains(std::string(op.name))) << op.name;
  for (const char* outer : {"checkpoint", "autocast", "saving"}) {
    for (const char* inner : {"checkpoint", "autocast", "disabled autocast", "saving", "no_grad"})
      EXPECT_TRUE(census.nestings.contains({outer, inner})) << inner << " in " << outer;
  }
  const auto expect_all = [&](std::initializer_list<const char*> features) {
    for (const char* feature : features) EXPECT_TRUE(census.seen.contains(feature)) << feature;
  };
  expect_all({"boolean", "u8", "i32", "i64", "f16", "bf16", "f32", "f64", "mixed types"});
  expect_all({"a product cast to f16", "a product cast to bf16"});
  expect_all(
      {"an empty operand", "an operand with no dimensions", "a dimension of size 1", "a strided operand"});
  expect_all({"a view of a view", "a broadcast", "a scalar operand", "a tie"});
  expect_all({"a leaf used again", "a frozen leaf", "grad", "a retained graph"});
  expect_all({"a checkpoint that only captures", "a checkpoint with inputs"});
  expect_all({"a replay", "a replay under autocast", "a replayed dropout"});
  expect_all({"a recomputed activation", "a recomputed norm", "a recomputed cast"});
}

/// What became of the tensors that a rough program saved. Offload counts only where the tape shows it.
std::set<std::string> rough_features(const Program& program, Device device) {
  std::set<std::string> seen;
  const auto note_if = [&](bool condition, const std::string& feature) {
    if (condition) seen.insert(feature);
  };
  std::map<std::uint64_t, std::set<std::uint64_t>> savers;
  const auto watch = [&](const Step& step, const Call& call) {
    Tensors results = as_written(step, call);
    if (!results[0].requires_grad() || is_recomputing()) return results;
    const Tape tape(results[0]);
    const TapeEntry& entry = tape[tape.size() - 1];
    for (const SavedInfo& saved : entry.saved) {
      const std::string how(to_string(saved.how));
      savers[saved.storage].insert(entry.id);
      note_if(savers[saved.storage].size() > 1, how + ", and saved by several ops");
      note_if(step.name.starts_with("custom"), how + " by a custom function");
      note_if(saved.how == Saving::offloaded, "fetched " + std::to_string(program.prefetch) + " ahead");
    }
    return results;
  };
  const std::optional<Outcome> outcome = run_unless_a_write_is_refused(program, device, watch);
  note_if(has_writes(program.steps), outcome ? "a harmless write" : "a refused write");
  if (!outcome) return seen;
  for (const Input& leaf : program.leaves) {
    const Tensor& gradient = outcome->gradients[leaf.value.id];
    note_if(leaf.origin == Origin::tied && !leaf.trainable, "a frozen, tied weight");
    note_if(leaf.origin == Origin::tied && gradient.defined(), "a trained, tied weight");
    for (const double element : gradient.defined() ? gradient.to_vector<double>() : std::vector<double>())
      note_if(!std::isfinite(element), std::isnan(element) ? "a NaN gradient" : "an infinite gradient");
  }
  return seen;
}

HT_DEVICE_SUITE(RoughPrograms);

TEST_P(RoughPrograms, CoverEveryWayOfSaving) {
  std::set<std::string> seen;
  for (const std::uint64_t seed :
       seeds_for(device(), device().is_cpu() ? cpu_programs : cuda_saving_programs))
    seen.merge(rough_features(roughened(generate(seed)), device()));

  using ::testing::IsSupersetOf;
  EXPECT_THAT(seen,
              IsSupersetOf({"a harmless write", "a refused write", "a frozen, tied weight",
                            "a trained, tied weight", "a NaN gradient", "an infinite gradient",
                            "recomputed by a custom function", "recomputed, and saved by several ops"}));
  if (device().is_cpu()) return;
  EXPECT_THAT(seen, IsSupersetOf({"offloaded by a custom function", "offloaded, and saved by several ops",
                                  "fetched 0 ahead", "fetched 1 ahead", "fetched 2 ahead", "fetched 8 ahead",
                                  "fetched 1000 ahead"}));
}

}  // namespace
}  // namespace halftape::programs
