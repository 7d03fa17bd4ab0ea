#include "cli/train_flags.h"

#include <fmt/core.h>
#include <halftape/device.h>
#include <halftape/error.h>

#include <charconv>
#include <limits>
#include <memory>

#include "cli/commands.h"

namespace halftape::cli {
namespace {

constexpr std::int64_t largest_count = std::numeric_limits<std::int32_t>::max();
constexpr double largest_real = 1e30;

/// Unlike `CLI::Range` it refuses NaN, and reads a leading zero as decimal.
template <class T>
CLI::Validator number_in(T low, T high, const std::string& expected) {
  return {[=](std::string& text) {
            T value{};
            const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
            const bool valid =
                error == std::errc() && end == text.data() + text.size() && value >= low && value <= high;
            if (!valid) return fmt::format("expected {}, got '{}'", expected, text);
            text = fmt::format("{}", value);
            return std::string();
          },
          ""};
}

CLI::Validator count_from(std::int64_t low, std::int64_t high = largest_count) {
  return number_in(low, high, fmt::format("a whole number from {} to {}", low, high));
}

CLI::Validator one_of(const std::vector<std::string>& names) {
  return CLI::IsMember(names, CLI::ignore_case);
}

std::string check_device(const std::string& text) {
  try {
    Device::parse(text);
    return "";
  } catch (const Error& error) {
    const std::string message = error.what();
    return message.substr(message.find(' ') + 1);  // The flag's name takes the place of the op's.
  }
}

std::string to_ratio(std::string& text) {
  const std::string word = CLI::detail::to_lower(text);
  if (word == "none" || word == "all") text = word == "all" ? "1" : "0";
  return number_in(0.0, 1.0, "none, all or a ratio from 0 to 1")(text);
}

}  // namespace

void add_train_command(CLI::App& app) {
  const auto flags = std::make_shared<TrainFlags>();
  const auto non_negative = number_in(0.0, largest_real, "a number of 0 or more");
  CLI::App& train = *app.add_subcommand("train", "Train a byte-level GPT on a text");
  train.callback([flags] { run_training(*flags); });
  train.option_defaults()->always_capture_default()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);

  train.option_defaults()->group("Model");
  train.add_option("--model", flags->model, "A preset")->transform(one_of({"tiny", "small", "gpt2"}));
  train.add_option("--layers", flags->layers, "Change the preset's blocks")->transform(count_from(1, 10000));
  train.add_option("--width", flags->width, "Change the preset's width")->transform(count_from(1));
  train.add_option("--heads", flags->heads, "Change the preset's attention heads")->transform(count_from(1));
  train.add_option("--vocab", flags->vocab, "Change the preset's vocabulary")->transform(count_from(1));
  train.add_option("--dropout", flags->dropout, "Dropout probability")
      ->transform(number_in(0.0, 1.0, "0 to 1"));

  train.option_defaults()->group("Data");
  train.add_option("--data", flags->data, "A text file, read as bytes (default: halftape's manual)")
      ->type_name("FILE");
  train.add_option("--batch", flags->batch, "Rows in a micro-batch (default: the preset's)")
      ->transform(count_from(1));
  train.add_option("--seq", flags->seq, "Tokens in a row (default: the preset's)")->transform(count_from(1));
  train.add_flag("--no-shuffle", flags->no_shuffle, "Take the batches in order");

  train.option_defaults()->group("Memory and speed");
  train.add_option("--device", flags->device, "auto, cpu, cuda or cuda:N")->check(check_device);
  const auto set_precision = [flags](const std::string& name) {
    flags->precision = name == "fp32" ? DType::f32 : name == "fp16" ? DType::f16 : DType::bf16;
  };
  train
      .add_option_function<std::string>("--precision", set_precision,
                                        "Default: bf16, or fp16 on a GPU without it")
      ->transform(one_of({"fp32", "bf16", "fp16"}));
  train
      .add_option("--recompute", flags->recompute,
                  "none, all, or the ratio of blocks to recompute in backward")
      ->transform(CLI::Validator(to_ratio, ""))
      ->type_name("SHARE")
      ->default_str("none");
  train.add_option("--accumulate", flags->accumulate, "Micro-batches in a step")
      ->transform(count_from(1, 65536));

  train.option_defaults()->group("Optimiser");
  train.add_option("--steps", flags->steps, "Steps in all")->transform(count_from(1));
  train.add_option("--lr", flags->lr, "Peak learning rate (default: the preset's)")->transform(non_negative);
  train.add_option("--schedule", flags->schedule, "cosine has a warm-up")
      ->transform(one_of({"cosine", "constant"}));
  train.add_option("--weight-decay", flags->weight_decay, "On matrices only")->transform(non_negative);
  train.add_option("--clip", flags->clip, "Largest gradient norm; 0 is off")->transform(non_negative);
  train.add_option("--seed", flags->seed, "For weights, batches and dropout")
      ->transform(count_from(0, std::numeric_limits<std::int64_t>::max()));

  train.option_defaults()->group("Output");
  train.add_option("--sample", flags->sample, "Bytes of text to generate at the end")
      ->transform(count_from(0));
  train.add_flag("--json", flags->json, "Print one JSON object on stdout");
}

}  // namespace halftape::cli
