#include <halftape/random.h>
#include <halftape/train/generate.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/model_flags.h"
#include "core/log.h"

namespace halftape::cli {
namespace {

struct GenerateFlags : ModelFlags {
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  bool chat = false;
  std::int64_t max_tokens = 200;
  std::optional<double> temperature;
  std::optional<std::int64_t> top_k;
  std::optional<double> top_p;
  std::int64_t seed = 1337;
};

train::SamplingOptions sampling_for(const GenerateFlags& flags) {
  train::SamplingOptions options = train::read_sampling_options(flags.text_folder());
  if (options.temperature == 0 && (flags.top_k || flags.top_p)) options.temperature = 1;
  options.temperature = flags.temperature.value_or(options.temperature);
  options.top_k = flags.top_k.value_or(options.top_k);
  options.top_p = flags.top_p.value_or(options.top_p);
  options.max_tokens = flags.max_tokens;
  return options;
}

void print_now(const std::string& text) {
  fmt::print("{}", printable(text));
  std::fflush(stdout);
}

/// Answers prompts on stdout, as the tokens come.
class Speaker {
 public:
  Speaker(const GenerateFlags& flags, std::optional<train::TextFormat> format)
      : json_(flags.json),
        format_(std::move(format)),
        options_(sampling_for(flags)),
        model_(flags.load()),
        generator_(*model_) {
    if (format_) {
      options_.end_tokens = format_->end_tokens();
      return;
    }
    options_.vocab_limit = 256;
    if (model_->vocab() > 256)
      write_log(LogLevel::warning,
                flags.model + " has no tokenizer.json, so its tokens are taken to be bytes");
  }

  /// Returns the new text. An answer in a chat starts afresh, and other text continues its prompt.
  std::string say(const train::Tokens& prompt, bool continues) {
    std::optional<train::TextStream> stream;
    if (format_) stream.emplace(format_->tokenizer(), continues ? prompt : train::Tokens());
    std::string text;
    const auto add = [&](const std::string& piece) {
      text += piece;
      if (!json_ && stream) print_now(piece);
    };
    bool ended = false;
    const auto start = std::chrono::steady_clock::now();
    const train::Tokens tokens = generator_.generate(prompt, options_, [&](std::int64_t token) {
      ended = std::ranges::count(options_.end_tokens, token) > 0;
      if (!ended) add(stream ? stream->push(token) : std::string(1, static_cast<char>(token)));
      return true;
    });
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    if (stream) add(stream->finish());
    const char* stop = ended                                       ? "end_token"
                       : std::ssize(tokens) == options_.max_tokens ? "max_tokens"
                                                                   : "positions";
    print_now(json_ ? "" : (stream ? "" : text) + '\n');
    if (json_)
      fmt::print("{}\n", dump({{"tokens", tokens},
                               {"text", text},
                               {"prompt_tokens", prompt},
                               {"stop", stop},
                               {"tokens_per_s", static_cast<double>(tokens.size()) / took.count()}}));
    std::fflush(stdout);
    if (!ended && std::ssize(tokens) < options_.max_tokens)
      write_log(LogLevel::warning,
                concat("the text ends at the model's ", model_->max_length(), " positions"));
    return text;
  }

 private:
  bool json_;
  std::optional<train::TextFormat> format_;
  train::SamplingOptions options_;
  std::shared_ptr<train::LanguageModel> model_;
  train::Generator generator_;
};

/// A turn for each line of stdin.
void converse(Speaker& speaker, const train::TextFormat& format, train::Chat chat) {
  const bool on_terminal = isatty(STDIN_FILENO) != 0;
  if (on_terminal) std::fputs("Type a message on each line. Ctrl-D ends the conversation.\n> ", stderr);
  for (std::string line; std::getline(std::cin, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (!line.empty()) {
      chat.messages.push_back({"user", line});
      chat.messages.push_back({"assistant", speaker.say(format.prompt(chat), false)});
    }
    if (on_terminal) std::fputs("> ", stderr);
  }
}

train::Tokens tokens_of(const std::string& prompt, const std::optional<train::TextFormat>& format) {
  if (format) return format->tokenizer().encode(prompt);
  train::Tokens bytes;
  for (const unsigned char byte : prompt) bytes.push_back(byte);
  return bytes;
}

void run_generate(const GenerateFlags& flags) {
  const std::optional<train::TextFormat> format = flags.format();
  const bool chats = flags.chat || flags.system || !flags.prompt;
  check(!chats || (format && format->has_chat_template()), flags.model,
        " has no chat template, so it can only continue a text: give --prompt, and neither --chat nor "
        "--system");
  Speaker speaker(flags, format);
  manual_seed(flags.seed);
  const Autocast autocast(flags.autocast());
  train::Chat chat;
  if (flags.system) chat.messages.push_back({"system", *flags.system});
  if (!flags.prompt) return converse(speaker, *format, chat);
  chat.messages.push_back({"user", *flags.prompt});
  speaker.say(chats ? format->prompt(chat) : tokens_of(*flags.prompt, format), !chats);
}

}  // namespace

void add_generate_command(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("generate", "Continue a text, answer a message, or hold a conversation");
  const auto flags = std::make_shared<GenerateFlags>();
  flags->add_to(command);
  const auto set_text = [](std::optional<std::string>& field) {
    return [&field](const std::string& text) { field = text; };
  };
  command.add_option_function<std::string>("--prompt", set_text(flags->prompt),
                                           "Without it, each line of stdin is a turn of a conversation");
  command.add_flag("--chat", flags->chat, "The prompt is a user's message, for the model's chat template");
  command.add_option_function<std::string>("--system", set_text(flags->system),
                                           "A system message to start the chat");
  command.add_option("--max-tokens", flags->max_tokens, "The most new tokens (default: 200)")
      ->type_name("N")
      ->transform(count_from(0));
  command
      .add_option("--temperature", flags->temperature,
                  "0 takes the likeliest token (default: the model's own, or 0)")
      ->type_name("X")
      ->transform(number_in(0.0, largest_real, "a number of 0 or more"));
  command.add_option("--top-k", flags->top_k, "Draw from so many of the likeliest tokens; 0 is all")
      ->type_name("N")
      ->transform(count_from(0));
  command.add_option("--top-p", flags->top_p, "Draw from the likeliest tokens that add up to this")
      ->type_name("X")
      ->transform(number_in(0.0, 1.0, "0 to 1"));
  command.add_option("--seed", flags->seed, "For the draws (default: 1337)")
      ->type_name("N")
      ->transform(count_from(0, INT64_MAX));
  flags->add_running_to(command);
  command.callback([flags] { run_generate(*flags); });
}

}  // namespace halftape::cli
