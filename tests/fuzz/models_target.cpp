#include <halftape/dry_run.h>
#include <halftape/train/lora.h>

#include "fuzz/targets.h"
#include "support/resources.h"

// The input is a config.json, or after `adapter:` the adapter_config.json of a fixture's adapter.

namespace halftape::fuzz {
namespace {

bool try_model_config(const std::string& text) {
  static const ScratchFolder folder;
  folder.write("config.json", text);
  const DryRun shapes_only;
  const auto model =
      unless_refused([&] { return train::build_model(folder.path(), {.random_weights = false}); });
  if (!model) return false;
  const std::string written = (*model)->config_json("{}");
  folder.write("config.json", written);
  require(train::build_model(folder.path(), {.random_weights = false})->config_json("{}") == written,
          "a written config reads back as itself");
  return true;
}

bool try_adapter_config(const std::string& text) {
  static const ScratchFolder folder;
  const std::filesystem::path base = fixtures / "models/qwen2";
  folder.write("adapter_model.safetensors", contents_of(base / "adapter/adapter_model.safetensors"));
  folder.write("adapter_config.json", text);
  const auto model = train::build_model(base);
  const bool accepted = is_accepted([&] { train::load_adapter(*model, folder.path()); });
  require(train::has_lora(*model) == accepted, "a refusal leaves the model as it was");
  if (!accepted) return false;
  train::save_adapter(*model, folder / "again");
  train::load_adapter(*train::build_model(base), folder / "again");
  return true;
}

}  // namespace

bool try_models(std::string_view input) {
  constexpr std::string_view mark = "adapter:";
  return input.starts_with(mark) ? try_adapter_config(std::string(input.substr(mark.size())))
                                 : try_model_config(std::string(input));
}

}  // namespace halftape::fuzz
