// A host program with an Eigen and flags of its own.

#if defined(_OPENMP) || defined(__AVX__) || defined(HALFTAPE_CUDA)
#error "one of halftape's own flags has reached its user"
#endif

#include <halftape/halftape.h>
#ifdef WITH_TRAIN
#include <halftape/config/config.h>
#endif
#ifdef WITH_DIST
#include <halftape/dist/mpi.h>
#endif

#include <cmath>
#include <iostream>

// Counts the calls of this program's copies of Eigen's functions, which the linker must not give to halftape.
int eigen_checks = 0;
#define eigen_assert(condition) static_cast<void>(++eigen_checks)  // NOLINT(readability-identifier-naming)
#include <Eigen/Core>

namespace ht = halftape;

namespace {

void require(bool holds, const char* claim) {
  if (!holds) throw std::runtime_error(std::string("it is not true that ") + claim);
}

void check_eigen_is_not_shared() {
  std::vector<float> scores(40, 1);
  const float largest = Eigen::Map<Eigen::ArrayXf>(scores.data(), 40).maxCoeff();
  require(largest == 1 && std::exchange(eigen_checks, 0) > 0, "the host uses its Eigen");
  const float share = ht::softmax(ht::from_blob(scores.data(), {40}), 0).to_vector<float>()[0];
  require(std::abs(share - 0.025f) < 1e-7f && eigen_checks == 0, "halftape uses its own");
}

void check_an_overflow_is_found() {
  const ht::Tensor weight = ht::ones({3}, {.requires_grad = true});
  ht::optim::SGD optimizer({weight});
  const ht::Tensor infinite = ht::full({3}, 1e30) * 1e30;
  for (const ht::Tensor& gradient : {infinite, infinite * 0}) {
    weight.set_grad(gradient);
    require(ht::LossScaler().step(optimizer).skipped.item<bool>(), "infinity and NaN skip the step");
  }
}

void check_training() {
  const ht::Device device = ht::default_device();
  ht::nn::Sequential model{ht::nn::Embedding(8, 16),
                           ht::nn::TransformerEncoderLayer(16, 2, {.dim_feedforward = 32}),
                           ht::nn::Linear(16, 8)};
  ht::apply_gradient_checkpointing(model.to(device), 1);
  ht::optim::AdamW optimizer(model.parameters(), {.lr = 0.03});
  const ht::Tensor ids = ht::reshape(ht::arange(8, {.device = device}), {1, 8});
  ht::Tensor loss;
  const auto step = [&] {
    loss = ht::autocast([&] { return ht::cross_entropy(model(ids), 7 - ids); })();
    loss.backward();
    optimizer.step();
    optimizer.zero_grad();
  };
  require(ht::dry_run(step).matmul_flops > 0 && optimizer.step_count() == 0, "a dry run only counts");
  for (int i = 0; i < 20; ++i) step();
  require(loss.item<float>() < 0.2f, "the loss falls from ln 8");
}

void check_errors_cross_the_boundary() {
  try {
    ht::empty({std::int64_t{1} << 48});
  } catch (const ht::OutOfMemory& error) {
    return require(error.details().requested_bytes == std::size_t{1} << 50, "an error keeps its numbers");
  }
  require(false, "a petabyte is refused");
}

}  // namespace

int main() try {
  check_eigen_is_not_shared();
  check_an_overflow_is_found();
  check_training();
  check_errors_cross_the_boundary();
#ifdef WITH_TRAIN
  require(ht::config::Config::parse("steps: 3")["steps"].as<int>() == 3, "halftape::train reads YAML");
#endif
#ifdef WITH_DIST
  if (ht::dist::launched_by_mpi()) ht::dist::join_mpi();  // So that MPI must be linked.
#endif
  std::cout << "trained on " << ht::default_device() << ' ' << ht::cuda_unavailable_reason() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
