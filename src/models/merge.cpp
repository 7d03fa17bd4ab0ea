#include <halftape/dry_run.h>

#include "core/check.h"
#include "io/folder_update.h"
#include "models/companions.h"
#include "models/hugging_face.h"
#include "models/peft.h"
#include "models/source.h"

namespace halftape::train {
namespace {

/// Each is read, merged and rounded only when it is written.
StoredStateDict merged_weights(const LanguageModel& shapes, const io::Path& model, const io::Path& adapter,
                               DType dtype) {
  const StoredStateDict stored = open_weights_for(shapes, model);
  StoredStateDict merged;
  for (const auto& entry : weights_as_in_file(shapes)) {
    // A tied table may be stored under its head's name alone.
    merged[entry.first] = stored.at(stored.contains(entry.first) ? entry.first : "lm_head.weight");
  }
  for (const StoredLora& layer : open_adapter(shapes, adapter)) {
    check_mergeable(layer.site);
    auto& read = merged.at(layer.site.name + ".weight").read;
    read = [base = read, layer] {
      const auto turned = [&](const Tensor& matrix) {
        return layer.site.is_transposed ? transpose(matrix, 0, 1) : matrix;
      };
      return turned(
          with_correction(turned(base()), layer.down.read(), layer.up.read(), lora_scale(layer.options)));
    };
  }
  for (auto& [name, weight] : merged)
    weight = {weight.shape, dtype, [read = weight.read, dtype] { return read().to(dtype); }};
  return merged;
}

}  // namespace

std::vector<std::string> merge_adapter(const io::Path& model, const io::Path& adapter, const io::Path& out,
                                       const MergeOptions& options) {
  check(options.dtype == DType::f32 || is_half(options.dtype), "merge: expected f32, bf16 or f16, got ",
        options.dtype);
  check(!is_same_folder(out, model) && !is_same_folder(out, adapter), "merge: ", out,
        " is one of the folders to merge; choose another");
  if (const char* name = model_file_in(out); name != nullptr && !options.overwrite)
    fail(out, " already holds the file ", name, "; use --overwrite to replace it, or another folder");

  const io::FolderReading reading_model(model);
  const io::FolderReading reading_adapter(adapter);
  std::shared_ptr<LanguageModel> shapes;
  StoredStateDict weights;
  {
    const DryRun shapes_only;
    shapes = build_model(model, {.random_weights = false});
    weights = merged_weights(*shapes, model, adapter, options.dtype);
  }
  TokenizerFiles companions = read_tokenizer_files(model);
  for (auto& [name, contents] : read_tokenizer(text_folder(model, adapter)))
    companions.files[name] = std::move(contents);
  if (!options.overwrite)
    std::erase_if(companions.other_files, [&](const auto& file) { return io::is_present(out / file.first); });

  const std::vector<std::string> stale =
      options.overwrite ? remains_of_model(out) : std::vector<std::string>();
  const io::FolderUpdate update(out);
  write_model_files(*shapes, weights, update.drafts(), companions);
  const std::vector<io::Path> written = io::latest_files(update.drafts(), SIZE_MAX);
  for (const std::string& name : stale) update.remove(inside_folder(name));
  update.commit();
  return {written.begin(), written.end()};
}

}  // namespace halftape::train
