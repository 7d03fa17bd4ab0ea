#include <csignal>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/model_flags.h"

namespace halftape::cli {
namespace {

struct MergeFlags : ModelFlags {
  std::filesystem::path out;
  std::string dtype = "fp32";
  bool overwrite = false;
};

void run_merge(const MergeFlags& flags) {
  std::signal(SIGXFSZ, SIG_IGN);  // That write then fails like any other.
  const train::ModelSource source = flags.source();
  check(!source.adapter.empty(), flags.model, " is no adapter, so there is nothing to merge; give --adapter");
  const std::vector<std::string> files =
      train::merge_adapter(source.model_folder(io::HubFiles::weights), source.adapter_folder(), flags.out,
                           {dtype_named(flags.dtype), flags.overwrite});
  if (flags.json)
    fmt::print("{}\n", dump({{"out", flags.out.string()}, {"dtype", flags.dtype}, {"files", files}}));
  else
    fmt::print("Wrote the merged model to {} in {}: {}\n", flags.out.string(), flags.dtype,
               listing(files, 12));
}

}  // namespace

void add_merge_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("merge", "Write a plain model folder with an adapter merged in");
  const auto flags = std::make_shared<MergeFlags>();
  flags->add_to(command);
  add_path_flag(command, "--out", flags->out, "DIR", "Where it goes")->required();
  command
      .add_option("--dtype", flags->dtype,
                  "fp32 (default) is exact; a half type rounds away part of the adapter")
      ->type_name("NAME")
      ->transform(one_of({"fp32", "bf16", "fp16"}));
  command.add_flag("--overwrite", flags->overwrite, "Let --out replace another model");
  command.callback([flags] { run_merge(*flags); });
}

}  // namespace halftape::cli
