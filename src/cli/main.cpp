#include <fmt/core.h>
#include <halftape/dist/mpi.h>
#include <halftape/timer.h>
#include <halftape/tuning.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <new>

#include "cli/commands.h"
#include "config/nearest.h"

namespace {

constexpr int input_error = 1;
constexpr int usage_error = 2;

int report(std::string message, int status) {
  std::ranges::replace(message, '\n', ' ');
  if (const int rank = halftape::process_rank(); rank != 0 && halftape::dist::launched_by_mpi()) {
    if (status == usage_error) return 0;  // Rank 0 has the same flags, and the launcher must let it say so.
    message = fmt::format("rank {}: {}", rank, message);
  }
  std::fputs(fmt::format("halftape: {}\n", message).c_str(), stderr);
  return status;
}

std::string describe_unknown(const char* kind, const std::string& word,
                             const std::vector<std::string>& known) {
  const std::string typed = word.substr(0, word.find('='));
  return fmt::format("unknown {} '{}'; did you mean {}?", kind, typed,
                     halftape::config::nearest_name(typed, known));
}

bool is_flag(const std::string& word) {
  return word.starts_with('-') && word.find_first_not_of("-.0123456789") != std::string::npos;
}

/// CLI11 takes the value of a flag that it does not know for an argument, and complains of that instead.
std::string describe_misuse(const CLI::App& app, const CLI::ParseError& error) {
  std::vector<std::string> known;
  if (app.get_subcommands().empty()) {
    const std::vector<std::string> words = app.remaining();
    for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
    return words.empty() || is_flag(words[0]) ? error.what() : describe_unknown("command", words[0], known);
  }
  const CLI::App& command = *app.get_subcommands().back();
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  const std::vector<std::string> words = command.remaining();
  const auto flag = std::ranges::find_if(words, is_flag);
  return flag == words.end() ? error.what() : describe_unknown("flag", *flag, known);
}

int run(int argc, char** argv) {
  halftape::set_restore_cuda_device(false);
  CLI::App app("Train neural networks in little memory", "halftape");
  app.set_version_flag("--version", HALFTAPE_VERSION);
  app.require_subcommand(0, 1);
  halftape::cli::add_train_command(app);
  halftape::cli::add_plan_command(app);
  halftape::cli::add_sweep_command(app);
  halftape::cli::add_generate_command(app);
  halftape::cli::add_eval_command(app);
  halftape::cli::add_tokenize_command(app);
  halftape::cli::add_merge_command(app);
  halftape::cli::add_info_command(app);
  halftape::cli::add_completion_command(app);
  halftape::cli::add_examples_to_help(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::RuntimeError& ending) {
    return report(ending.what(), ending.get_exit_code());
  } catch (const CLI::ParseError& error) {
    return report(fmt::format("{} (see --help)", describe_misuse(app, error)), usage_error);
  }
  if (std::fflush(stdout) != 0) return report("cannot write to standard output", input_error);
  return app.get_subcommands().empty() ? report(
                                             "expected a command, train, plan, sweep, generate, eval, "
                                             "tokenize, merge or info (see --help)",
                                             usage_error)
                                       : 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::bad_alloc&) {
    return report("out of host memory; try a smaller model or batch", input_error);
  } catch (const std::exception& error) {
    return report(error.what(), input_error);
  }
}
