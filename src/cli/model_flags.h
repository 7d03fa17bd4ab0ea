#pragma once

#include <halftape/autocast.h>
#include <halftape/train/language_model.h>

#include <memory>
#include <optional>

#include "cli/flags.h"
#include "models/source.h"

namespace halftape::cli {

/// The flags of the commands that use a model and do not train it.
struct ModelFlags {
  /// Adds --model, --adapter and --json. This object must outlive the command.
  void add_to(CLI::App& command);
  /// Adds --device, --precision and --quantize.
  void add_running_to(CLI::App& command);

  train::ModelSource source() const;
  /// Frozen, quantised or in its file's type, and with its adapter.
  std::shared_ptr<train::LanguageModel> load() const;
  /// Where its tokenizer would be.
  std::filesystem::path text_folder() const;
  /// Nothing if it has no tokenizer, so that its tokens are bytes.
  std::optional<train::TextFormat> format() const;
  AutocastOptions autocast() const;

  std::string model;
  std::string adapter;
  std::string device = "auto";
  std::string precision;
  std::string quantize;
  bool json = false;
};

/// `fp32`, `bf16` or `fp16`.
inline DType dtype_named(const std::string& name) {
  return name == "bf16" ? DType::bf16 : name == "fp16" ? DType::f16 : DType::f32;
}

}  // namespace halftape::cli
