#include <fmt/core.h>

#include "cli/commands.h"

namespace halftape::cli {
namespace {

std::string flags_of(const CLI::App& command) {
  std::string words;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) words += " --" + name;
  }
  return words;
}

/// A word that is neither a command nor a flag is left to the shell, which offers files.
void print_completion(const CLI::App& app) {
  std::string commands;
  std::string cases;
  for (const CLI::App* command : app.get_subcommands({})) {
    commands += ' ' + command->get_name();
    cases += fmt::format("    {}) words='{}' ;;\n", command->get_name(), flags_of(*command));
  }
  fmt::print(R"sh(_halftape() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=
  [[ $word != -* ]] || case ${{COMP_WORDS[1]}} in
{}  esac
  ((COMP_CWORD > 1)) || words='{}{}'
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _halftape halftape
)sh",
             cases, commands, flags_of(app));
}

}  // namespace

void add_completion_command(CLI::App& app) {
  app.add_subcommand("completion", "Print a Bash script that completes commands and flags")->callback([&app] {
    print_completion(app);
  });
}

}  // namespace halftape::cli
