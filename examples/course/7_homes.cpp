// Lesson 7, where arrays wait: docs/course/7_homes.md.

#include <halftape/halftape.h>

#include <iomanip>
#include <iostream>

namespace ht = halftape;

namespace {

ht::nn::Sequential make_model(int layers, std::int64_t width) {
  ht::nn::Sequential model;
  for (int i = 0; i < layers; ++i) model.push_back(ht::nn::Linear(width, width, {.bias = false}));
  return model;
}

void wait_in_a_file() {
  ht::nn::Sequential model = make_model(8, 512);
  model.freeze();
  const ht::Tensor x = ht::randn({4, 512});
  const ht::Tensor before = model(x);
  std::cout << "in memory: " << ht::format_bytes(ht::memory_stats(x.device()).live_bytes) << " live\n";

  for (const ht::Tensor& weight : model.parameters()) ht::set_home(weight, ht::Home::file);
  const ht::Tensor after = model(x);

  std::cout << "in a file: " << ht::format_bytes(ht::memory_stats(x.device()).live_bytes) << " live\n"
            << "elements that differ: " << ht::sum(before != after).item<int>() << "\n\n";
}

void count_for_a_gpu(const char* name, const ht::Homes& homes) {
  const ht::DryRun dry;
  const ht::Device gpu = ht::Device::cuda();
  ht::nn::Sequential model = make_model(64, 2048);  // 1 GiB of weights.
  model.to(gpu);
  ht::optim::AdamW optimizer(model.parameters());
  ht::apply_homes(model, homes);
  const auto step = [&] {
    ht::sum(model(ht::ones({64, 2048}, {.device = gpu}))).backward();
    optimizer.step();
    optimizer.zero_grad();
  };
  const ht::DryRunReport report = ht::dry_run(step, {.device = gpu});

  std::cout << std::left << std::setw(22) << name << std::right;
  for (const std::size_t bytes :
       {report.peak_bytes, report.peak_host_bytes, static_cast<std::size_t>(report.bus_bytes)})
    std::cout << std::setw(11) << ht::format_bytes(bytes);
  std::cout << '\n';
}

}  // namespace

int main() try {
  wait_in_a_file();
  std::cout << "on the host                device       host        bus\n";
  count_for_a_gpu("nothing", {});
  count_for_a_gpu("optimiser state", {.state = 1});
  count_for_a_gpu("and gradients", {.state = 1, .gradients = 1});
  count_for_a_gpu("and weights", {.state = 1, .gradients = 1, .weights = 1});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
