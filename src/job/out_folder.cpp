#include "job/out_folder.h"

#include "core/check.h"
#include "io/folder_update.h"
#include "models/companions.h"
#include "models/hugging_face.h"

namespace halftape::train {
namespace {

io::File lock_file_in(const io::Path& folder) {
  io::make_folders(folder);
  return io::File::append_to(folder / ".lock");
}

}  // namespace

void OutFolder::check_free(const io::Path& path, const JobOptions& options) {
  if (path.empty() || options.overwrite || is_same_folder(path, options.resume)) return;
  if (const char* name = model_file_in(path))
    fail(path, " already holds the file ", name,
         "; use --resume to carry on, --overwrite to replace it, or another folder");
}

OutFolder::OutFolder(const io::Path& path, const io::Path& source, const JobOptions& options,
                     const config::Config& resolved)
    : path_(path),
      lock_(lock_file_in(path)),
      resumed_(is_same_folder(path, options.resume)),
      has_had_a_job_(io::is_present(path / resolved_config_name)) {
  check(lock_.try_lock(), "another job is saving to ", path);
  check_free(path, options);
  const bool in_place = is_same_folder(path, source);
  holds_another_model_ = options.overwrite && !in_place;
  if (!source.empty()) companions_ = in_place ? read_standard_files(source) : read_tokenizer_files(source);
  // Beside a model, it changes only with that model.
  if (model_file_in(path) == nullptr) io::replace_file(path / resolved_config_name, resolved.to_yaml());
}

void OutFolder::save(const io::Path& folder, const nn::Module& model, const Trainer& trainer,
                     SaveStateOptions options) {
  options.tokenizer = companions_;
  if (folder == path_ && holds_another_model_) {
    options.remove = remains_of_model(folder);
    if (has_had_a_job_ && io::is_present(folder / saved_plan_name))
      options.remove.emplace_back(saved_plan_name);
  } else {
    // The user may have put or changed them there.
    std::erase_if(options.tokenizer.other_files,
                  [&](const auto& file) { return io::is_present(folder / file.first); });
  }
  save_training_state(folder, model, trainer, options);
  if (folder != path_) return;
  holds_another_model_ = false;
  companions_.other_files.clear();
}

std::optional<tracking::Run> OutFolder::track(std::int64_t steps_taken) const {
  if (tracking::run_exists()) return std::nullopt;
  // Only metrics that a job wrote may be cut back.
  return std::optional<tracking::Run>(
      std::in_place,
      std::vector{tracking::json_lines(path_ / "metrics.jsonl"),
                  tracking::tensorboard(path_ / "tensorboard")},
      tracking::RunOptions{has_had_a_job_ ? std::optional(steps_taken) : std::nullopt});
}

}  // namespace halftape::train
