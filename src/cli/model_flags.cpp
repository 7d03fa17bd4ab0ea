#include "cli/model_flags.h"

#include "cli/progress_bar.h"

namespace halftape::cli {

void ModelFlags::add_to(CLI::App& command) {
  command.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  command.add_option("--model", model, "A model's or a run's folder, or OWNER/NAME on the hub")
      ->type_name("DIR")
      ->required()
      ->check(check_folder_or_name);
  command.add_option("--adapter", adapter, "A PEFT adapter to put on it")
      ->type_name("DIR")
      ->check(check_folder_or_name);
  command.add_flag("--json", json, "Print one JSON object on stdout");
}

void ModelFlags::add_running_to(CLI::App& command) {
  command.add_option("--device", device, "auto (default), cpu, cuda or cuda:N")
      ->type_name("NAME")
      ->check(check_device);
  command.add_option("--precision", precision, "Default: fp32 on the CPU; on a GPU bf16, or fp16 without it")
      ->type_name("NAME")
      ->transform(one_of({"fp32", "bf16", "fp16"}));
  command.add_option("--quantize", quantize, "none (default), or nf4: the blocks' matrices in 4 bits")
      ->type_name("NAME")
      ->transform(one_of({"none", "nf4"}));
}

train::ModelSource ModelFlags::source() const {
  return train::ModelSource::find({model}, adapter, show_download);
}

std::shared_ptr<train::LanguageModel> ModelFlags::load() const {
  const Device place = Device::parse(device);
  device_properties(place);  // A missing GPU is refused before any download.
  const train::ModelSource found = source();
  const auto format = quantize == "nf4" ? train::Quantization::nf4 : train::Quantization::none;
  auto loaded = train::load_model(found.model_folder(io::HubFiles::weights), {place, true, format});
  if (!found.adapter.empty()) train::load_adapter(*loaded, found.adapter_folder());
  loaded->eval();
  return loaded;
}

std::filesystem::path ModelFlags::text_folder() const {
  const train::ModelSource found = source();
  return train::text_folder(found.model_folder(io::HubFiles::tokenizer), found.adapter_folder());
}

std::optional<train::TextFormat> ModelFlags::format() const {
  const std::filesystem::path folder = text_folder();
  return train::has_tokenizer(folder) ? std::optional(train::TextFormat::from_folder(folder)) : std::nullopt;
}

AutocastOptions ModelFlags::autocast() const {
  const Device place = Device::parse(device);
  const DType dtype = precision.empty() ? default_dtype(place.is_cuda(), place) : dtype_named(precision);
  // Cached casts would be a second copy of the model.
  return {.dtype = dtype, .enabled = is_half(dtype), .cache = false};
}

}  // namespace halftape::cli
