#pragma once

#include <gtest/gtest.h>
#include <halftape/halftape.h>

#include <cstdint>

namespace halftape {

/// A model of its own that uses all the state a thread has: random numbers, autocast, checkpoints, a monitor.
class SmallJob {
 public:
  SmallJob(Device device, std::uint64_t seed)
      : device_(device), model_(make_model(device, seed)), optimizer_(model_.parameters(), {.lr = 0.01}) {
    apply_gradient_checkpointing(model_, 1);
  }

  void step() {
    const MemoryMonitor monitor("step", quiet_);
    const Tensor ids = (rand({2, 5}, {.device = device_}) * vocab).to(DType::i64);
    const auto forward = autocast([&] { return cross_entropy(model_(ids), ids); }, {.dtype = DType::f16});
    scaler_.scale(forward()).backward();
    scaler_.step(optimizer_);
    scaler_.update();
    optimizer_.zero_grad();
  }

  /// The weights after two steps, on the CPU.
  Tensors train() {
    for (int i = 0; i < 2; ++i) step();
    EXPECT_EQ(optimizer_.step_count(), 2);
    Tensors weights = model_.parameters();
    for (Tensor& weight : weights) weight = weight.detach().to(Device::cpu());
    return weights;
  }

 private:
  static constexpr std::int64_t vocab = 7;

  static nn::Sequential make_model(Device device, std::uint64_t seed) {
    manual_seed(seed);
    nn::Sequential model{nn::Embedding(vocab, 8),
                         nn::TransformerEncoderLayer(8, 2, {.dim_feedforward = 16, .dropout = 0.1}),
                         nn::Linear(8, vocab)};
    model.to(device);
    return model;
  }

  Device device_;
  nn::Sequential model_;
  optim::AdamW optimizer_;
  LossScaler scaler_{{.init_scale = 128}};
  MemoryManager quiet_{{.device = device_, .on_report = [](const MemoryReport&) {}}};
};

}  // namespace halftape
