// Usage: halftape_resnet_steps IN OUT. Writes the logits of timm's ResNet-18 on the first batch of `images`
// in IN as `pretrained`. Then it takes the head in IN and an SGD step for each batch, and writes its state,
// its `losses` and its logits `after`.

#include "examples/resnet.h"

#include <halftape/io/hub.h>
#include <halftape/io/safetensors.h>

#include <iostream>
#include <vector>

namespace ht = halftape;

int main(int argc, char** argv) try {
  if (argc != 3) throw ht::Error("usage: halftape_resnet_steps IN OUT");
  const ht::Device device = ht::default_device();
  const ht::StateDict in = ht::io::load_safetensors(argv[1]);
  const auto batch = [&](const char* name, std::int64_t i) {
    return ht::squeeze(ht::slice(in.at(name), 0, i, i + 1), 0).to(device);
  };
  const auto logits_of = [&](ht::nn::Module& model) {
    const ht::NoGrad no_grad;
    return model.eval()(batch("images", 0));
  };

  ht::StateDict weights = ht::io::load_safetensors(ht::io::hub_folder("timm/resnet18.a1_in1k"));
  resnet::ResNet18 pretrained;
  pretrained.to(device).load_state_dict(weights);
  for (const char* name : {"fc.weight", "fc.bias"}) weights[name] = in.at(name);
  resnet::ResNet18 model(in.at("fc.bias").numel());
  model.to(device).load_state_dict(weights);

  ht::optim::SGD optimizer(model.parameters(), {.lr = in.at("lr").item<double>(), .momentum = 0.9});
  std::vector<float> losses;
  for (std::int64_t i = 0; i < in.at("labels").size(0); ++i) {
    const ht::Tensor loss = ht::cross_entropy(model(batch("images", i)), batch("labels", i));
    loss.backward();
    optimizer.step();
    optimizer.zero_grad();
    losses.push_back(loss.item<float>());
  }
  ht::StateDict out = model.state_dict();
  out["pretrained"] = logits_of(pretrained);
  out["losses"] = ht::from_vector(losses, {std::ssize(losses)});
  out["after"] = logits_of(model);
  ht::io::save_safetensors(argv[2], out);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
