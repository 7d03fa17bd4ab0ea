#include "cli/job_flags.h"

#include <fmt/core.h>
#include <halftape/device.h>
#include <halftape/error.h>

#include <limits>

#include "cli/default_text.h"
#include "cli/progress_bar.h"
#include "core/text.h"

namespace halftape::cli {
namespace {

std::string check_ratio(std::string& text) {
  text = lower_case(text);
  return text == "none" || text == "all" ? "" : number_in(0.0, 1.0, "none, all or a ratio from 0 to 1")(text);
}

bool is_preset(const std::string& text) {
  const std::string name = lower_case(text);
  return name == "tiny" || name == "small" || name == "gpt2";
}

std::string check_model(const std::string& text) {
  if (is_preset(text) || check_folder_or_name(text).empty()) return "";
  return fmt::format("expected tiny, small, gpt2, a folder on this machine or OWNER/NAME, got '{}'", text);
}

/// Adds flags that each set one key of the job's config.
struct KeyFlags {
  void plain(const char* flag, const char* key, const char* type, const char* help,
             const CLI::Validator& validator) const {
    const auto set = [target = settings, key](const std::string& text) {
      target->set(key, config::Config::parse(text));
    };
    command->add_option_function<std::string>(flag, set, help)->type_name(type)->transform(validator);
  }

  void count(const char* flag, const char* key, const char* help, std::int64_t least = 1,
             std::int64_t most = largest_count) const {
    plain(flag, key, "N", help, count_from(least, most));
  }

  void real(const char* flag, const char* key, const char* help) const {
    plain(flag, key, "X", help, number_in(0.0, largest_real, "a number of 0 or more"));
  }

  void path(const char* flag, const char* key, const char* type, const char* help) const {
    const auto set = [target = settings, key](const std::string& text) { target->set(key, text); };
    command->add_option_function<std::string>(flag, set, help)->type_name(type)->check(check_path);
  }

  void on(const char* flag, const char* key, bool value, const char* help) const {
    command->add_flag_callback(
        flag, [target = settings, key, value] { target->set(key, value); }, help);
  }

  void group(const char* name) const { command->option_defaults()->group(name); }

  CLI::App* command;
  config::Config* settings;
};

void add_model_flags(const KeyFlags& keys) {
  keys.group("Model");
  const auto set_model = [settings = keys.settings](const std::string& name) {
    for (const char* key : {"pretrained", "revision"}) settings->set(key, std::nullopt);
    settings->set(is_preset(name) ? "preset" : "pretrained", is_preset(name) ? lower_case(name) : name);
  };
  keys.command
      ->add_option_function<std::string>("--model", set_model,
                                         "tiny (default), small or gpt2, with random weights; a Hugging Face "
                                         "folder; or OWNER/NAME on the hub")
      ->check(check_model);
  keys.on("--from-scratch", "from_scratch", true,
          "Take the folder's shape and tokenizer, with random weights");
  keys.count("--layers", "model.layers", "Change the preset's blocks", 1, train::max_gpt_layers);
  keys.count("--width", "model.width", "Change the preset's width");
  keys.count("--heads", "model.heads", "Change the preset's attention heads");
  keys.count("--vocab", "model.vocab", "Change the preset's vocabulary");
  keys.plain("--dropout", "model.dropout", "X", "Dropout probability (default: 0)",
             number_in(0.0, 1.0, "0 to 1"));
}

void add_adapter_flags(const KeyFlags& keys) {
  keys.group("LoRA");
  keys.count("--lora", "lora.rank", "Freeze the model, and train a new adapter of this rank", 1, 65536);
  keys.real("--lora-alpha", "lora.alpha",
            "The adapter is scaled by this over its rank (default: twice the rank)");
  keys.path("--lora-targets", "lora.targets", "NAMES",
            "Such as q_proj,v_proj (default: every linear layer of the blocks)");
  keys.plain("--lora-dropout", "lora.dropout", "X", "On the adapter's input (default: 0)",
             number_in(0.0, 1.0, "0 to 1"));
  keys.path("--adapter", "adapter", "DIR", "Train this PEFT adapter further");
  keys.plain("--quantize", "quantize", "NAME",
             "none (default), or nf4: the blocks' frozen matrices in 4 bits", one_of({"none", "nf4"}));
}

void add_data_flags(const KeyFlags& keys) {
  keys.group("Data");
  keys.path(
      "--data", "data", "FILE",
      "Text, records in a .jsonl or .json file, or tokens in a .npy or .bin file (default: a built-in text)");
  keys.count("--batch", "batch", "Rows in a micro-batch (default: the preset's, or 1)");
  keys.count("--seq", "seq", "Tokens in a row (default: the preset's, or what suits the data, up to 2048)");
  keys.on("--no-shuffle", "shuffle", false, "Take the batches in order");
  keys.path("--val-data", "val_data", "FILE", "Data for a validation loss");
  keys.plain("--val-split", "val_split", "SHARE", "Hold this share of the data back for it instead",
             number_in(0.0, 1.0, "0 to 1"));
  keys.count("--val-every", "val_every",
             "Steps between validations; 0 is only at the end (default: 100, or a shorter epoch)", 0);
  keys.count("--val-batches", "val_batches",
             "The most steps' worth of rows in a validation (default: 20 of the preset's, or all records)");
}

void add_memory_flags(const KeyFlags& keys) {
  keys.group("Memory and speed");
  keys.plain("--device", "device", "NAME", "auto (default), cpu, cuda or cuda:N", {check_device, ""});
  keys.plain("--precision", "precision", "NAME", "Default: bf16, or fp16 on a GPU without it",
             one_of({"fp32", "bf16", "fp16"}));
  keys.plain("--optimizer-state", "optimizer.state_dtype", "NAME",
             "fp32 (default), bf16 with stochastic rounding, or 8bit in blocks",
             one_of({"fp32", "bf16", "8bit"}));
  keys.plain("--weights", "weights", "NAME",
             "Of what is trained: fp32 (default), or bf16 with stochastic rounding and no FP32 copy",
             one_of({"fp32", "bf16"}));
  keys.plain("--residual", "residual", "NAME", "The residual stream: fp32 (default), or bf16",
             one_of({"fp32", "bf16"}));
  keys.count("--head-rows", "head_rows", "Rows of logits at once. More are faster, and take more memory");
  keys.on("--update-in-backward", "update_in_backward", true,
          "Update each weight once its gradient is complete, and free that. It needs --clip 0");
  keys.on("--no-offload", "offload", false, "Keep every array on the device");
  keys.on("--offload", "offload", true, "Undo --no-offload");
  keys.plain("--host-budget", "host_budget", "SIZE",
             "Cap pinned host memory (default: what this machine can spare)", {check_size, ""});
  keys.on("--shard", "shard", true, "Divide the weights, gradients and optimiser state among the ranks");
  keys.on("--no-shard", "shard", false, "Undo --shard");
  keys.on("--no-cuda-graph", "cuda_graph", false,
          "Launch each kernel of each step, instead of one captured graph");
  keys.count("--accumulate", "accumulate", "Micro-batches in a step (default: 1)", 1, 65536);
}

void add_optimizer_flags(const KeyFlags& keys) {
  keys.group("Optimiser");
  keys.count("--steps", "steps", "Steps in all, also after a resume (default: 300, or one epoch of records)");
  keys.real("--epochs", "epochs", "Passes through the data, in place of --steps");
  keys.real("--lr", "optimizer.lr",
            "Peak learning rate (default: the preset's, 2e-5 to fine-tune, or 5e-4 for LoRA)");
  const auto set_schedule = [settings = keys.settings](const std::string& name) {
    settings->set("schedule._target_",
                  name == "cosine" ? "halftape.optim.warmup_cosine" : "halftape.optim.constant");
  };
  keys.command->add_option_function<std::string>("--schedule", set_schedule, "cosine (default) has a warm-up")
      ->type_name("NAME")
      ->transform(one_of({"cosine", "constant"}));
  keys.real("--weight-decay", "optimizer.weight_decay", "On matrices only (default: 0.1)");
  keys.real("--clip", "optimizer.max_grad_norm", "Largest gradient norm; 0 is off (default: 1)");
  keys.count("--seed", "seed", "For weights, batches and dropout (default: 1337)", 0,
             std::numeric_limits<std::int64_t>::max());
}

}  // namespace

std::shared_ptr<JobFlags> add_job_flags(CLI::App& command) {
  auto flags = std::make_shared<JobFlags>();
  train::JobOptions& job = flags->job;
  job.default_text = default_text();
  job.cuda_graph = true;
  job.on_download = show_download;
  command.add_option("overrides", job.overrides, "Changes to the config, such as optimizer.beta2=0.99")
      ->type_name("KEY=VALUE")
      ->check([](const std::string& text) {
        return text.starts_with('~') || text.find('=') != std::string::npos
                   ? ""
                   : "expected a flag or key=value, got '" + text + "'";
      });
  command.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  add_path_flag(command, "--config", job.config_file, "FILE",
                "A YAML config, which flags and overrides go on top of");

  const KeyFlags keys{&command, &job.settings};
  add_model_flags(keys);
  add_adapter_flags(keys);
  add_data_flags(keys);
  add_memory_flags(keys);
  add_optimizer_flags(keys);
  return flags;
}

void add_run_flags(CLI::App& command, JobFlags& flags) {
  train::JobOptions& job = flags.job;
  const KeyFlags keys{&command, &job.settings};
  keys.group("Memory and speed");
  keys.plain("--recompute", "recompute", "SHARE",
             "none, all, or the ratio of blocks to recompute in backward", {check_ratio, ""});
  const auto check_budget = [](const std::string& text) {
    return lower_case(text) == "auto" ? "" : check_size(text);
  };
  keys.plain("--budget", "budget", "SIZE", "Plan for, and cap, reserved memory: 2GiB, 800m or auto",
             {check_budget, ""});
  keys.path("--plan", "plan", "FILE", "Follow a plan from plan --save");

  keys.group("Output");
  keys.path("--out", "out", "DIR", "Save a Hugging Face folder, the training state and metrics there");
  keys.count("--save-every", "save_every",
             "Steps between saves; 0 is only at the end and on Ctrl-C (default)", 0);
  keys.on("--keep-best", "keep_best", true, "Let --out hold the model with the lowest validation loss");
  add_path_flag(command, "--resume", job.resume, "DIR",
                "Carry on from a saved run, with its settings, and keep saving there");
  command.add_flag("--overwrite", job.overwrite, "Let --out replace another model");
  keys.count("--sample", "sample", "Tokens to generate at the end (default: 200)", 0);
  command.add_flag("--json", flags.json, "Print one JSON object on stdout");
}

void add_card_flag(CLI::App& command, JobFlags& flags) {
  const auto set = [&flags](const std::string& text) {
    try {
      flags.card = card_named(text);
    } catch (const Error& error) {
      throw CLI::ValidationError("--card", error.what());
    }
    flags.job.settings.set("device", "cuda");
    flags.job.settings.set("budget", flags.card->budget_bytes());
  };
  command
      .add_option_function<std::string>(
          "--card", set, "Plan for a card such as rtx4090, or a size such as 8GB, less the CUDA context")
      ->type_name("NAME|SIZE")
      ->group("Memory and speed")
      ->excludes("--budget");
}

}  // namespace halftape::cli
