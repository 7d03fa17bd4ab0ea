#include <halftape/tuning.h>

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>
#include <optional>

#include "backend/cuda/cuda.h"
#include "backend/cuda/lt_product.h"
#include "core/capture.h"
#include "core/check.h"
#include "core/cuda_check.h"

namespace halftape::cuda {
namespace {

constexpr std::int64_t max_lt_batch = 65535;
constexpr int timed_runs = 3;

using Choice = std::optional<cublasLtMatmulAlgo_t>;

class ChoiceCache {
 public:
  std::optional<Choice> find(const LtProduct::Key& key) const {
    const std::lock_guard lock(mutex_);
    const auto found = choices_.find(key);
    return found != choices_.end() ? std::make_optional(found->second) : std::nullopt;
  }

  /// If two threads chose at once the first wins, so that a shape always gives the same bits.
  Choice remember(const LtProduct::Key& key, const Choice& choice) {
    const std::lock_guard lock(mutex_);
    return choices_.try_emplace(key, choice).first->second;
  }

 private:
  mutable std::mutex mutex_;
  std::map<LtProduct::Key, Choice> choices_;
};

/// Runs each candidate into the product's own output, so timing takes no memory beyond the workspace.
Choice fastest(const LtProduct& product, void* workspace, const Stream& stream) {
  interrupt_capture("times a matmul");
  gpu::Event start(cudaEventDefault);
  gpu::Event stop(cudaEventDefault);
  Choice best;
  float best_ms = std::numeric_limits<float>::infinity();
  for (const cublasLtMatmulAlgo_t& algorithm : product.candidates()) {
    if (!product.submit(algorithm, workspace, stream)) continue;  // The first run loads the kernel.
    start.record(stream);
    for (int i = 0; i < timed_runs; ++i) product.submit(algorithm, workspace, stream);
    stop.record(stream);
    float ms = 0;
    gpu::check_cuda(cudaEventSynchronize(stop.get()), "timing a matmul");
    gpu::check_cuda(cudaEventElapsedTime(&ms, start.get(), stop.get()), "timing a matmul");
    if (ms < best_ms) std::tie(best, best_ms) = std::pair(algorithm, ms);
  }
  return best;
}

/// Runs the first candidate that cuBLASLt accepts.
Choice submit_any(const LtProduct& product, void* workspace, const Stream& stream) {
  for (const cublasLtMatmulAlgo_t& algorithm : product.candidates()) {
    if (product.submit(algorithm, workspace, stream)) return algorithm;
  }
  return std::nullopt;
}

/// Whether cuBLASLt had an algorithm for it.
bool try_multiply(Device device, const GemmSpec& spec, void* workspace) {
  static ChoiceCache timed;
  static ChoiceCache guessed;
  const Stream stream = current_stream(device);
  const LtProduct product(device, spec, allow_tf32() && spec.a.buffer.dtype == DType::f32);
  std::optional<Choice> known;
  if (matmul_autotune()) {
    known = timed.find(product.key());
    if (!known && product.can_repeat())
      known = timed.remember(product.key(), fastest(product, workspace, stream));
  }
  if (!known) known = guessed.find(product.key());
  if (known && !known->has_value()) return false;
  if (known && product.submit(**known, workspace, stream)) return true;
  const Choice worked = submit_any(product, workspace, stream);
  guessed.remember(product.key(), worked);
  return worked.has_value();
}

/// With no epilogue the bias goes into the output first, and the product adds to it.
void spread_bias(Device device, GemmSpec& spec) {
  MapSpec sum{fn::Add{}, DType::f32, {}};
  sum.layout.rank = 3;
  sum.layout.sizes = {spec.n, spec.m, spec.batch};
  sum.layout.rows = spec.m * spec.batch;
  sum.layout.out = {spec.out.buffer, {}, {1, spec.out.row_stride, spec.out.batch_stride}};
  sum.layout.inputs[0] = {spec.bias, {}, {1, 0, 0}};
  if (spec.addend.buffer) sum.layout.inputs[1] = {spec.addend.buffer, {}, sum.layout.out.strides};
  run(device, sum, nullptr);
  spec.bias = {};
  spec.addend = spec.out;
}

void multiply(Device device, GemmSpec spec, void* workspace) {
  const Buffer vector = spec.bias ? spec.bias : spec.row_sums;
  const bool aligned = reinterpret_cast<std::uintptr_t>(vector.data) % 16 == 0;
  if (vector && aligned && try_multiply(device, spec, workspace)) return;
  if (spec.bias) spread_bias(device, spec);
  if (spec.row_sums) run(device, spec.summing_rows(), workspace);
  spec.row_sums = {};
  if (!try_multiply(device, spec, workspace)) fail("matmul: cuBLASLt has no algorithm for ", name_of(spec));
}

}  // namespace

void run(Device device, const GemmSpec& spec, void* workspace) {
  const gpu::CurrentDevice current(device);
  if (spec.batch <= max_lt_batch) return multiply(device, spec, workspace);
  for (std::int64_t first = 0; first < spec.batch; first += max_lt_batch) {
    GemmSpec part = spec.block(0, spec.m, 0, spec.n, first);
    part.batch = std::min(max_lt_batch, spec.batch - first);
    multiply(device, part, workspace);
  }
}

}  // namespace halftape::cuda
