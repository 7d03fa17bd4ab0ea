// Lesson 5, fitting a budget: docs/course/5_budget.md. Given a path, it writes the picture's data there.

#include <halftape/halftape.h>

#include <fstream>
#include <iostream>

namespace ht = halftape;

namespace {

ht::nn::Sequential make_model(std::int64_t width, ht::Device device) {
  ht::nn::Sequential model;
  for (int i = 0; i < 8; ++i)
    model.push_back(
        ht::nn::TransformerEncoderLayer(width, width / 64, {.dim_feedforward = 4 * width, .dropout = 0}));
  model.to(device);
  return model;
}

struct Training {
  Training(const ht::Shape& batch_shape, ht::Device where)
      : batch(batch_shape),
        device(where),
        model(make_model(batch.back(), device)),
        optimizer(model.parameters()) {}

  void step() {
    const ht::Tensor x = ht::randn(batch, {.device = device});
    ht::autocast([&] { return ht::mse_loss(model(x), x); })().backward();
    optimizer.step();
    optimizer.zero_grad();
  }

  ht::Shape batch;
  ht::Device device;
  ht::nn::Sequential model;
  ht::optim::AdamW optimizer;
};

void plan_for_a_gpu(const char* data_path) {
  const ht::DryRun dry;  // No memory is taken, and no GPU is needed.
  ht::set_memory_budget(ht::Device::cuda(), ht::as_needed);
  Training large({32, 1024, 512}, ht::Device::cuda());
  ht::Planner planner(large.model, [&] { large.step(); }, {.offload = false});

  for (const std::size_t budget : {5 * ht::GiB, 4 * ht::GiB, 2 * ht::GiB, 1 * ht::GiB}) {
    try {
      std::cout << planner.plan(budget) << "\n\n";
    } catch (const ht::BudgetTooSmall& refusal) {
      std::cout << refusal.what() << "\n\n";
    }
  }

  if (data_path == nullptr) return;
  std::ofstream data(data_path);
  for (std::size_t budget = planner.min_budget(); budget < 5 * ht::GiB; budget += 64 * ht::MiB)
    data << budget / ht::MiB << ' ' << 100 * planner.plan(budget).extra_matmul_flops << '\n';
}

void train_on_the_cpu() {
  const ht::Device cpu = ht::Device::cpu();
  Training small({4, 64, 64}, cpu);
  ht::Planner planner(small.model, [&] { small.step(); });
  const ht::Plan plan = planner.plan(planner.min_budget());
  ht::apply_plan(small.model, plan);

  ht::reset_peak_memory(cpu);
  for (int i = 0; i < 3; ++i) small.step();
  const auto real_peak = static_cast<std::int64_t>(ht::memory_stats(cpu).peak_bytes);
  std::cout << "real peak less predicted peak: " << real_peak - static_cast<std::int64_t>(plan.peak_bytes)
            << " bytes\n";
}

}  // namespace

int main(int argc, char** argv) try {
  plan_for_a_gpu(argc > 1 ? argv[1] : nullptr);
  train_on_the_cpu();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
