#include "job/settings.h"

#include <halftape/autocast.h>

#include <limits>

#include "config/refuse.h"
#include "core/text.h"

namespace halftape::train {
namespace {

using config::Config;

std::int64_t count_from(std::int64_t least, const Config& part,
                        std::int64_t most = std::numeric_limits<std::int32_t>::max()) {
  const auto count = part.as<std::int64_t>();
  if (count < least || count > most) refuse_at(part, "expected ", least, " to ", most, ", got ", count);
  return count;
}

std::filesystem::path path_at(const Config& part) {
  if (part.is_null()) return {};
  if (part.as<std::string>().empty()) refuse_at(part, "expected a path, got an empty one");
  return part.as<std::string>();
}

Device device_at(const Config& part) {
  const auto name = part.as<std::string>();
  Device device;
  try {
    device = Device::parse(name);
  } catch (const Error&) {
    refuse_at(part, "expected auto, cpu, cuda or cuda:N, got '", name, "'");
  }
  device_properties(device);  // A missing GPU is refused before any slow work.
  return device;
}

DType precision_at(const Config& part, Device device) {
  if (part.is_null()) return default_dtype(true, device);
  const std::string name = lower_case(part.as<std::string>());
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    if (name == precision_name(dtype)) return dtype;
  }
  refuse_at(part, "expected fp32, bf16 or fp16, got '", name, "'");
}

double ratio_at(const Config& part) {
  const std::string word = part.is_null() ? "none" : lower_case(part.as<std::string>());
  const std::optional<double> ratio = word == "none" ? 0 : word == "all" ? 1 : parse_number<double>(word);
  if (!(ratio >= 0 && ratio <= 1))
    refuse_at(part, "expected none, all or a ratio from 0 to 1, got '", word, "'");
  return *ratio;
}

}  // namespace

JobSettings::JobSettings(const Config& config)
    : pretrained(path_at(config["pretrained"])),
      data(path_at(config["data"])),
      val_data(path_at(config["val_data"])),
      out(path_at(config["out"])),
      batches{count_from(1, config["batch"]), count_from(1, config["seq"]), config.get<bool>("shuffle"),
              config.get<std::uint64_t>("seed"), device_at(config["device"])},
      precision(precision_at(config["precision"], batches.device)),
      recompute(ratio_at(config["recompute"])),
      steps(count_from(1, config["steps"])),
      accumulate(count_from(1, config["accumulate"], 65536)),
      val_every(count_from(0, config["val_every"])),
      val_batches(count_from(1, config["val_batches"])),
      save_every(count_from(0, config["save_every"])) {
  count_from(0, config["sample"]);
  if (save_every > 0 && out.empty()) refuse_at(config["save_every"], "there is no out folder to save to");
}

}  // namespace halftape::train
