#include <halftape/train/job_plan.h>

#include <locale>
#include <map>

#include "support/resources.h"
#include "support/tensors.h"

namespace halftape {
namespace {

/// A global locale in which 1234.5 is "1.2.3.4,5", so that even a small number shows it.
class OddLocale {
 public:
  OddLocale() : previous_(std::locale::global(std::locale(std::locale::classic(), new Punctuation))) {}
  ~OddLocale() { std::locale::global(previous_); }
  OddLocale(const OddLocale&) = delete;
  OddLocale& operator=(const OddLocale&) = delete;

 private:
  struct Punctuation : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\1"; }
  };

  std::locale previous_;
};

/// Every file that a run and a sweep write, but those with times in them, and a picture of a tape.
std::map<std::string, std::string> all_that_is_written(const ScratchFolder& folder) {
  train::JobOptions options{
      .settings = config::Config::parse(
          "{model: {layers: 1, width: 16, heads: 2}, seq: 12, batch: 10, steps: 2, device: cpu}"),
      .default_text = std::string(2000, 'a')};
  empty_cache(Device::cpu());
  train::save_sweep_report(
      folder / "all", train::sweep(options, {.precisions = {"fp32"}, .budgets = {3 * MiB}, .dry = true}));
  options.settings.set("out", folder / "all");
  train::Job(options).run();

  std::map<std::string, std::string> files{
      {"tape", to_graphviz(Tape(exp(ones({1234}, {.requires_grad = true}))))}};
  for (const auto& entry : std::filesystem::directory_iterator(folder / "all")) {
    if (entry.is_regular_file() && entry.path().extension() != ".jsonl")
      files[entry.path().filename()] = contents_of(entry.path());
  }
  std::filesystem::remove_all(folder / "all");
  return files;
}

TEST(HostLocale, ChangesNoFileAndNoKey) {
  const ScratchFolder folder;
  const auto expected = all_that_is_written(folder);
  const OddLocale odd;
  const auto actual = all_that_is_written(folder);
  ASSERT_EQ(actual.size(), expected.size());
  ASSERT_GE(actual.size(), 10U);
  for (const auto& [name, contents] : expected) EXPECT_TRUE(actual.at(name) == contents) << name;
}

TEST(HostLocale, KeysThatOneHasGroupedStillLoad) {
  Tensors weights;
  for (int i = 0; i <= 1000; ++i) weights.push_back(ones({1}, {.requires_grad = true}));
  optim::SGD optimizer(weights);
  std::int64_t steps = 0;
  for (const std::string grouped : {"1,000", "1.000", "1\u202F000"}) {
    StateDict state = snapshot_of(optimizer.state_dict());
    state.erase("parameter_count");
    state.erase("parameter.1000.steps");
    state["parameter." + grouped + ".steps"] = full({}, ++steps);
    optimizer.load_state_dict(state);
    EXPECT_TRUE(same_bits({optimizer.state_dict().at("parameter.1000.steps")},
                          {state["parameter." + grouped + ".steps"]}));
  }
}

}  // namespace
}  // namespace halftape
