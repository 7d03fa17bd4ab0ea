#include <map>
#include <string>

#include "cli/commands.h"

namespace halftape::cli {

void add_examples_to_help(CLI::App& app) {
  const std::map<std::string, std::string> examples{{"halftape", R"sh(
  halftape train
  halftape plan --model gpt2 --card rtx4060
  halftape train --help)sh"},
                                                    {"train", R"sh(
  halftape train --data book.txt --model small --budget 220MiB --out my-run
  halftape train --resume my-run --steps 600
  halftape train --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --lora 8 --out my-adapter
  mpirun -n 4 halftape train --model gpt2 --shard)sh"},
                                                    {"plan", R"sh(
  halftape plan --model gpt2 --device cuda --budget 1GiB
  halftape plan --model gpt2 --card rtx4060
  halftape plan --model gpt2 --device cuda --ranks 8 --shard)sh"},
                                                    {"sweep", R"sh(
  halftape sweep --model small --out my-sweep
  halftape sweep --model gpt2 --device cuda --dry --precisions bf16 --budgets 1GiB,2GiB,3GiB)sh"},
                                                    {"generate", R"sh(
  halftape generate --model my-run --prompt "Once upon a time" --temperature 0.8
  halftape generate --model my-adapter --chat --prompt "Hello")sh"},
                                                    {"eval", R"sh(
  halftape eval --model my-adapter --data held-out.jsonl)sh"},
                                                    {"tokenize", R"sh(
  halftape tokenize --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl)sh"},
                                                    {"merge", R"sh(
  halftape merge --model my-adapter --out my-model)sh"},
                                                    {"info", R"sh(
  halftape info --json)sh"},
                                                    {"completion", R"sh(
  source <(halftape completion))sh"}};
  app.footer("Examples:" + examples.at(app.get_name()));
  for (CLI::App* command : app.get_subcommands({}))
    command->footer("Examples:" + examples.at(command->get_name()));
}

}  // namespace halftape::cli
