#include <halftape/train/dataset.h>
#include <halftape/train/tokenizer.h>

#include <functional>

#include "io/token_file.h"
#include "text/token_spool.h"
#include "train/data_rules.h"

namespace halftape::train {

TokenDataset TokenDataset::from_text(std::string text, const Tokenizer& tokenizer, std::string name) {
  text = normalized_text(std::move(text), name);
  const auto spool = std::make_shared<TokenSpool>();
  try {
    spool->append(tokenizer.encode(text));
  } catch (const Error& error) {
    fail(name, ": ", error.what());
  }
  return {std::bind_front(&TokenSpool::read, spool), spool->size(), std::move(name)};
}

TokenDataset TokenDataset::from_text_file(const std::filesystem::path& path, const Tokenizer& tokenizer) {
  io::refuse_foreign_format(io::File::open(path));
  const auto spool = std::make_shared<TokenSpool>();
  tokenizer.encode_file(path, std::bind_front(&TokenSpool::append, spool));
  return {std::bind_front(&TokenSpool::read, spool), spool->size(), concat(path)};
}

}  // namespace halftape::train
