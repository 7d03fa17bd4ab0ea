// The side of tokenizers_check.py that runs halftape's tokenizer.
//
//   halftape_tokenize TOKENIZER encode|decode|decode-text|stream INPUT OUTPUT
//   halftape_tokenize TOKENIZER file TEXT OUTPUT
//
// Input and output are records: a 64-bit count of bytes, then that much text or that many bytes of 64-bit
// tokens. `file` writes bare tokens. It prints the CPU seconds of loading and of the work, and its peak KiB.

#include <halftape/error.h>
#include <halftape/train/tokenizer.h>

#include <cstring>
#include <ctime>
#include <fstream>
#include <iostream>

namespace {

using halftape::train::TextStream;
using halftape::train::Tokenizer;
using halftape::train::Tokens;

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

/// Unlike getrusage's figure, this one does not start from the parent's.
std::string peak_kib() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  status >> word;
  return word;
}

std::string bytes_of(std::span<const std::int64_t> tokens) {
  return {reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()};
}

std::vector<std::string> read_records(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<std::string> records;
  for (std::int64_t size = 0; file.read(reinterpret_cast<char*>(&size), sizeof size);)
    file.read(records.emplace_back(size, '\0').data(), size);
  return records;
}

std::string answer(const Tokenizer& tokenizer, std::string_view action, const std::string& record) {
  if (action == "encode") return bytes_of(tokenizer.encode(record));
  Tokens tokens(record.size() / sizeof(std::int64_t));
  if (!tokens.empty()) std::memcpy(tokens.data(), record.data(), record.size());
  if (action != "stream") return tokenizer.decode(tokens, action == "decode-text");
  TextStream stream(tokenizer);
  std::string text;
  for (const std::int64_t token : tokens) text += stream.push(token);
  return text + stream.finish();
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 5) throw halftape::Error("usage: halftape_tokenize TOKENIZER ACTION INPUT OUTPUT");
  const std::string_view action = arguments[2];
  std::vector<std::string> records =
      action == "file" ? std::vector<std::string>() : read_records(arguments[3]);
  std::ofstream output(arguments[4], std::ios::binary);

  const double start = cpu_seconds();
  const Tokenizer tokenizer = Tokenizer::from_file(arguments[1]);
  const double loaded = cpu_seconds();
  if (action == "file") tokenizer.encode_file(arguments[3], [&](auto tokens) { output << bytes_of(tokens); });
  for (std::string& record : records) record = answer(tokenizer, action, record);
  const double done = cpu_seconds();

  for (const std::string& record : records) output << bytes_of(Tokens{std::ssize(record)}) << record;
  std::cout << loaded - start << ' ' << done - loaded << ' ' << peak_kib() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
