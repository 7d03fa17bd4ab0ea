#pragma once

#include <halftape/train/chat.h>

#include "support/resources.h"

namespace halftape::train {

/// A template that shows tools and further keys, and refuses a chat that an answer opens.
inline const TextFormat& record_test_format() {
  static const TextFormat format = [] {
    const ScratchFolder folder;
    folder.write("tokenizer.json", contents_of(fixtures / "tokenizers/byte_level.json"));
    folder.write("tokenizer_config.json", R"({"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>"})");
    folder.write("config.json", R"({"eos_token_id": [0, 2]})");
    folder.write("chat_template.jinja",
                 "{% if messages[0].role == 'assistant' %}{{ raise_exception('nobody asked') }}{% endif %}"
                 "{% if tools %}{{ tools | tojson }}{% endif %}"
                 "{% for message in messages %}"
                 "<|im_start|>{{ message.role }}:{{ message.content }}"
                 "{% if 'tool_calls' in message %}{{ message.tool_calls | tojson }}{% endif %}<|im_end|>"
                 "{% endfor %}"
                 "{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}");
    return TextFormat::from_folder(folder.path());
  }();
  return format;
}

}  // namespace halftape::train
