#pragma once

#include <CLI/CLI.hpp>

namespace halftape::cli {

void add_train_command(CLI::App& app);
void add_plan_command(CLI::App& app);
void add_sweep_command(CLI::App& app);
void add_generate_command(CLI::App& app);
void add_eval_command(CLI::App& app);
void add_tokenize_command(CLI::App& app);
void add_merge_command(CLI::App& app);
void add_info_command(CLI::App& app);
void add_completion_command(CLI::App& app);

/// Call once all the commands are there.
void add_examples_to_help(CLI::App& app);

}  // namespace halftape::cli
