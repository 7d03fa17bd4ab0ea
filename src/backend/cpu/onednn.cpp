#include "backend/cpu/onednn.h"

#include <algorithm>
#include <atomic>
#include <dnnl.hpp>
#include <map>
#include <optional>

#include "backend/cpu/parallel.h"
#include "backend/cpu/tile_product.h"
#include "core/check.h"

// oneDNN multiplies one tile at a time, on one of our threads, in workspace from our pool. The tiles follow
// from the shape alone, so the number of threads changes no bits.

namespace halftape::cpu {
namespace {

using dnnl::memory;

#ifdef __AVX512F__
constexpr bool built_for_avx512 = true;
#else
constexpr bool built_for_avx512 = false;
#endif

/// For one thread. A kernel that wants more packs whole operands, which suits neither the cache nor a budget.
constexpr std::size_t most_scratchpad_bytes = 640 * KiB;

/// oneDNN sizes its workspace and divides its work by this thread's OpenMP setting.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  ~OneThread() { omp_set_num_threads(previous_); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;

 private:
  int previous_ = omp_get_max_threads();
};

const dnnl::engine& cpu_engine() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

memory::desc describe(const Matrix& matrix, std::int64_t rows, std::int64_t columns) {
  return {{rows, columns},
          matrix.buffer.dtype == DType::bf16 ? memory::data_type::bf16 : memory::data_type::f32,
          {matrix.row_stride, matrix.column_stride}};
}

/// The kernel for tiles of one shape, which writes dense FP32 sums.
class TileKernel {
 public:
  static std::optional<TileKernel> make(const GemmSpec& tile) {
    const OneThread one;
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const memory::desc a = describe(tile.a, tile.m, tile.k);
    const memory::desc b = describe(tile.b, tile.k, tile.n);
    const memory::desc sums = describe({{}, tile.n}, tile.m, tile.n);
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc plan(cpu_engine(), a, b, sums, attributes, true);
#else
    const dnnl::matmul::primitive_desc plan({a, b, sums}, attributes, cpu_engine(), true);
#endif
    // Its reference kernels are hundreds of times slower than ours.
    if (!plan || std::string_view(plan.impl_info_str()).starts_with("ref") ||
        plan.scratchpad_desc().get_size() > most_scratchpad_bytes)
      return std::nullopt;
    return TileKernel(plan);
  }

  std::int64_t scratchpad_floats() const {
    return round_up(static_cast<std::int64_t>(plan_.scratchpad_desc().get_size()), 64) / 4;
  }

  void multiply(const GemmSpec& tile, float* sums, float* scratchpad) const {
    const OneThread one;
    dnnl::stream stream(cpu_engine());
    kernel_.execute(stream, {{DNNL_ARG_SRC, {plan_.src_desc(), cpu_engine(), tile.a.buffer.data}},
                             {DNNL_ARG_WEIGHTS, {plan_.weights_desc(), cpu_engine(), tile.b.buffer.data}},
                             {DNNL_ARG_DST, {plan_.dst_desc(), cpu_engine(), sums}},
                             {DNNL_ARG_SCRATCHPAD, {plan_.scratchpad_desc(), cpu_engine(), scratchpad}}});
    stream.wait();
  }

 private:
  explicit TileKernel(const dnnl::matmul::primitive_desc& plan)
      : plan_(plan), kernel_(dry_state == nullptr ? dnnl::matmul(plan) : dnnl::matmul()) {}

  dnnl::matmul::primitive_desc plan_;
  dnnl::matmul kernel_;
};

/// The longest even cut of at most `most`, in whole vectors.
std::int64_t even_cut(std::int64_t length, std::int64_t most) {
  return round_up(ceil_div(length, ceil_div(length, most)), 64);
}

}  // namespace

bool suits_onednn(const GemmSpec& spec) {
  const auto has = [](dnnl::cpu_isa wanted) {
    static const auto found = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
    return (found & static_cast<unsigned>(wanted)) == static_cast<unsigned>(wanted);
  };
  const bool wider_vectors = !built_for_avx512 && has(dnnl::cpu_isa::avx512_core);
  const DType dtype = spec.a.buffer.dtype;
  return std::min({spec.m, spec.n, spec.k}) >= 64 && spec.b.buffer.dtype == dtype &&
         (dtype == DType::bf16 ? has(dnnl::cpu_isa::avx512_core_bf16) : dtype == DType::f32 && wider_vectors);
}

bool multiply_with_onednn(const GemmSpec& spec) try {
  const std::int64_t columns = even_cut(spec.n, tile_columns);
  const std::int64_t across = ceil_div(spec.n, columns);
  // Tall tiles share the packing of B, but there must be enough of them for a few threads.
  const std::int64_t rows =
      even_cut(spec.m, std::clamp<std::int64_t>(spec.m * across * spec.batch / 4, 64, 256));
  const std::int64_t down = ceil_div(spec.m, rows);
  const auto tile_at = [&](std::int64_t index) {
    const std::int64_t row = index / across % down * rows;
    const std::int64_t column = index % across * columns;
    return spec.block(row, std::min(rows, spec.m - row), column, std::min(columns, spec.n - column),
                      index / across / down);
  };

  std::map<std::pair<std::int64_t, std::int64_t>, TileKernel> kernels;
  std::int64_t scratchpad_floats = 0;
  for (const std::int64_t corner : {std::int64_t{0}, across - 1, (down - 1) * across, down * across - 1}) {
    const GemmSpec tile = tile_at(corner);
    if (kernels.contains({tile.m, tile.n})) continue;
    const std::optional<TileKernel> kernel = TileKernel::make(tile);
    if (!kernel) return false;
    kernels.emplace(std::pair(tile.m, tile.n), *kernel);
    scratchpad_floats = std::max(scratchpad_floats, kernel->scratchpad_floats());
  }

  std::atomic<bool> failed = false;
  parallel_for_with_scratch<float>(spec.batch * down * across, rows * columns * spec.k / 16,
                                   scratchpad_floats + rows * columns,
                                   [&](std::int64_t index, float* scratch) {
                                     const GemmSpec tile = tile_at(index);
                                     float* sums = scratch + scratchpad_floats;
                                     try {
                                       kernels.at({tile.m, tile.n}).multiply(tile, sums, scratch);
                                       finish_rows(tile, 0, tile.m, sums, tile.n);
                                     } catch (const std::exception&) {
                                       failed = true;
                                     }
                                   });
  check(!failed, "matmul: oneDNN failed");
  return true;
} catch (const dnnl::error& error) {
  fail("matmul: oneDNN failed: ", error.what());
}

}  // namespace halftape::cpu
