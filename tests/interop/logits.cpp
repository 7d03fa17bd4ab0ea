// Usage: halftape_logits MODEL IN OUT. Writes a GPT-2 folder's FP32 logits for the `tokens` in IN, and beside
// them tensors in the layouts and types that are easy to write wrongly.

#include <halftape/halftape.h>
#include <halftape/io/safetensors.h>
#include <halftape/train/hugging_face.h>

#include <iostream>

namespace ht = halftape;

int main(int argc, char** argv) try {
  if (argc != 4) throw ht::Error("usage: halftape_logits MODEL IN OUT");
  ht::train::Gpt model = ht::train::load_gpt2(argv[1]);
  model.to(ht::default_device());
  const ht::NoGrad no_grad;
  const ht::Tensor tokens = ht::io::load_safetensors(argv[2]).at("tokens");
  ht::io::save_safetensors(argv[3], ht::StateDict{{"logits", model(tokens.to(ht::default_device()))},
                                                  {"transposed", ht::transpose(tokens, 0, 1)},
                                                  {"scalar", ht::sum(tokens)},
                                                  {"bf16", tokens.to(ht::DType::bf16)},
                                                  {"mask", tokens > 300},
                                                  {"empty", ht::zeros({0, 3})}});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
