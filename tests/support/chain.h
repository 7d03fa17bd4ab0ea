#pragma once

#include <halftape/halftape.h>

#include <random>

namespace halftape {

/// A seeded chain of unlike blocks, with an optimiser and a mixed-precision step.
struct RandomChain {
  RandomChain(unsigned seed, Device where, std::int64_t rows = 4) : device(where), batch(rows) {
    std::mt19937 random(seed);
    manual_seed(seed);
    const auto pick = [&](unsigned count) { return static_cast<std::int64_t>(random() % count); };
    std::int64_t width = 8;
    model.push_back(nn::Embedding(classes, width));
    for (std::int64_t left = 2 + pick(5); left > 0; --left) {
      const std::int64_t next = 8 * (1 + pick(3));
      switch (pick(6)) {
        case 0: model.push_back(nn::Linear(std::exchange(width, next), next)); break;
        case 1:
          model.push_back(nn::Sequential{nn::LayerNorm(width), nn::Linear(width, 4 * next), nn::GELU(),
                                         nn::Dropout(0.1), nn::Linear(4 * next, width)});
          break;
        case 2: model.push_back(nn::GELU()); break;
        case 3: model.push_back(nn::ReLU()); break;
        default:
          model.push_back(nn::TransformerEncoderLayer(
              width, 2,
              {.dim_feedforward = 2 * next, .activation = nn::Activation::silu, .norm_first = pick(2) == 0}));
      }
    }
    model.push_back(nn::Linear(width, classes));
    model.to(device);
    precision = std::array{DType::f32, DType::bf16, DType::f16}[pick(3)];
    micro_batches = 1 + pick(2);
    optimizer.emplace(model.parameters());
  }

  void backward(std::int64_t rows) {
    for (std::int64_t i = 0; i < micro_batches; ++i) {
      const Tensor tokens = (rand({rows, 6}, {.device = device}) * classes).to(DType::i64);
      const auto loss = [&] { return cross_entropy(model(tokens), tokens); };
      scaler.scale(autocast(loss, {.dtype = precision, .enabled = is_half(precision)})()).backward();
    }
  }

  void take_step(std::int64_t rows) {
    backward(rows);
    scaler.step(*optimizer);
    scaler.update();
    optimizer->zero_grad();
  }

  Step step() {
    return [this] { take_step(batch); };
  }

  /// Of three real steps.
  MemoryStats peaks() {
    reset_peak_memory(device);
    for (int i = 0; i < 3; ++i) take_step(batch);
    return memory_stats(device);
  }

  static constexpr std::int64_t classes = 11;
  Device device;
  std::int64_t batch;
  DType precision;
  std::int64_t micro_batches;
  nn::Sequential model;
  std::optional<optim::AdamW> optimizer;
  LossScaler scaler{{.init_scale = 128}};
};

/// Starts with an empty pool, and ends any budget. Declare it before what it should cover.
struct FreshPool {
  explicit FreshPool(Device where) : device(where) { empty_cache(device); }
  ~FreshPool() { set_memory_budget(device, std::nullopt); }  // NOLINT(bugprone-exception-escape)
  FreshPool(const FreshPool&) = delete;
  FreshPool& operator=(const FreshPool&) = delete;

  Device device;
};

}  // namespace halftape
