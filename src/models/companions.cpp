#include "models/companions.h"

#include <halftape/memory.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/log.h"
#include "core/text.h"
#include "io/folder_update.h"
#include "models/hugging_face.h"
#include "models/peft.h"

namespace halftape::train {
namespace {

using io::Path;

constexpr std::size_t most_listed = 20000;
constexpr std::size_t most_companions = 1000;
constexpr std::size_t most_companion_bytes = 512 * MiB;

constexpr std::array tokenizer_names{"tokenizer.json",
                                     "tokenizer_config.json",
                                     "vocab.json",
                                     "merges.txt",
                                     "special_tokens_map.json",
                                     "added_tokens.json",
                                     "generation_config.json",
                                     "chat_template.jinja",
                                     "chat_template.json",
                                     "tokenizer.model",
                                     "spiece.model",
                                     "sentencepiece.bpe.model",
                                     "vocab.txt",
                                     "tekken.json"};
constexpr std::array run_names{"training_state.json", "resolved_config.yaml", "plan.json", "metrics.jsonl",
                               ".lock"};
constexpr std::array weight_extensions{".safetensors", ".pt",      ".pth",    ".ckpt",      ".h5",
                                       ".keras",       ".msgpack", ".onnx",   ".onnx_data", ".gguf",
                                       ".ot",          ".tflite",  ".mlmodel"};
/// How the names of the weights that transformers would load begin.
constexpr std::array standard_weights{"model-",     "model.safetensors", "pytorch_model", "tf_model",
                                      "flax_model", "adapter_model",     "adapter_config"};

template <class Names>
bool is_among(const Names& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

/// An index, an adapter's config and an optimiser's state are as stale as the weights that they describe.
bool is_weights(const Path& file) {
  const std::string name = lower_case(file.filename().string());
  const std::string extension = Path(name).extension();
  const bool of_a_model = name.find("model") != std::string::npos || name.starts_with("optimizer");
  return is_among(weight_extensions, extension) || (extension == ".bin" && of_a_model) ||
         name.ends_with(".index.json") || name == "adapter_config.json";
}

bool is_of_a_run(const Path& file) {
  const std::string name = file.filename();
  return is_among(run_names, name) || name.starts_with("events.out.tfevents") ||
         name.find(".partial-") != std::string::npos;
}

std::vector<Path> other_companions_in(const Path& folder) {
  std::vector<Path> files = io::latest_files(folder, most_listed);
  // A subfolder with weights or a run in it is another model's.
  std::set<Path> taken;
  for (const Path& file : files) {
    if (is_weights(file) || is_of_a_run(file)) taken.insert(*file.begin());
  }
  std::erase_if(files, [&](const Path& file) {
    return taken.contains(*file.begin()) || file == model_config_name || is_among(tokenizer_names, file);
  });
  // If there are too many, those beside the weights come first.
  std::stable_partition(files.begin(), files.end(), [](const Path& file) { return !file.has_parent_path(); });
  return files;
}

}  // namespace

FileContents read_tokenizer(const Path& folder) {
  FileContents files;
  for (const char* name : tokenizer_names) {
    const Path file = io::latest(folder, name);
    if (io::is_present(file)) files[name] = io::read_file(file, 256 * MiB);
  }
  return files;
}

FileContents read_other_companions(const Path& folder) {
  FileContents files;
  std::vector<std::string> left_out;
  std::size_t room = most_companion_bytes;
  for (const Path& name : other_companions_in(folder)) {
    try {
      check(files.size() < most_companions, "too many files");
      room -= files.emplace(name, io::read_file(io::latest(folder, name), room)).first->second.size();
    } catch (const Error&) {
      left_out.push_back(name);
    }
  }
  if (!left_out.empty()) {
    write_log(LogLevel::warning,
              concat("these files in ", folder, " cannot be read, or are past the limit of ", most_companions,
                     " files and ", format_bytes(most_companion_bytes),
                     ", so they will not be copied: ", listing(left_out)));
  }
  return files;
}

bool is_same_folder(const Path& a, const Path& b) {
  std::error_code missing;
  return equivalent(a, b, missing);
}

const char* model_file_in(const Path& folder) {
  for (const char* name : {weights_name, model_config_name, adapter_weights_name, adapter_config_name}) {
    if (io::is_present(io::latest(folder, name))) return name;
  }
  return nullptr;
}

std::vector<std::string> remains_of_model(const Path& folder) {
  std::vector<std::string> names;
  for (const Path& file : io::latest_files(folder, most_listed)) {
    const std::string name = file;
    const bool loadable =
        !file.has_parent_path() && is_weights(file) &&
        std::ranges::any_of(standard_weights, [&](const char* start) { return name.starts_with(start); });
    if (loadable || name == model_config_name || is_among(tokenizer_names, name) ||
        file.parent_path() == "additional_chat_templates")
      names.push_back(name);
  }
  return names;
}

Path inside_folder(const Path& name) {
  const Path parent = name.parent_path();
  const bool strays = name.is_absolute() || std::any_of(parent.begin(), parent.end(), [](const Path& part) {
                        return part.string().starts_with('.');
                      });
  return strays ? name.filename() : name;
}

}  // namespace halftape::train
