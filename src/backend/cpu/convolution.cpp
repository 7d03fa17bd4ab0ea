#include <algorithm>
#include <array>
#include <numeric>

#include "backend/cpu/convert.h"
#include "backend/cpu/depthwise.h"
#include "backend/cpu/onednn.h"
#include "backend/cpu/panel.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

// A convolution as a product that never unfolds. A block of pixels and its border are copied, once, into a
// zero-padded patch. In it, the unfolded element (pixel, tap) is at `pixel's offset + tap's offset`, and
// the product broadcasts it from there:
//
//   out     [pixels, filters]  = patch of images [pixels, taps] * filters [taps, filters]
//   filters [taps, filters]   += patch of images [taps, pixels] * out [pixels, filters]
//
// The images are found as `out` is, from patches of `out` and reversed filters.

namespace halftape::cpu {
namespace {

/// In elements. The three bound a thread's scratch, and keep the busy part of it in the second-level cache.
constexpr std::int64_t most_patch_size = 48 << 10;
constexpr std::int64_t most_sum_rows = 576;
constexpr std::int64_t most_sum_columns = 128;

/// One axis of a correlation: result r is the sum over t of source `origin + r * stride + t * spacing`.
struct Sweep {
  int sources;
  int results;
  int origin;
  int stride;
  int taps;
  int spacing;
  /// Which of the kernel's taps those are, and where the results go in their plane.
  int first_tap = 0;
  int tap_step = 1;
  int first_result = 0;
  int result_step = 1;

  static Sweep to_outputs(const WindowAxis& axis) {
    return {axis.inputs, axis.outputs, -axis.padding, axis.stride, axis.kernel, axis.dilation};
  }

  /// The inputs that are `phase` past a multiple of the stride all meet the same few taps, perhaps none.
  static Sweep to_inputs(const WindowAxis& axis, int phase) {
    const int common = std::gcd(axis.stride, axis.dilation);
    const int step = axis.stride / common;
    const auto reach = [&](int tap) { return phase + axis.padding - tap * axis.dilation; };
    int last = axis.kernel - 1;
    while (last >= 0 && reach(last) % axis.stride != 0) --last;
    return {.sources = axis.outputs,
            .results = static_cast<int>(ceil_div(axis.inputs - phase, axis.stride)),
            .origin = last < 0 ? 0 : reach(last) / axis.stride,
            .stride = 1,
            .taps = last < 0 ? 0 : last / step + 1,
            .spacing = axis.dilation / common,
            .first_tap = last,
            .tap_step = -step,
            .first_result = phase,
            .result_step = axis.stride};
  }

  int tap(int index) const { return first_tap + index * tap_step; }
  /// How many sources lie under a run of results.
  std::int64_t extent(std::int64_t count) const {
    return (count - 1) * stride + std::int64_t{std::max(taps - 1, 0)} * spacing + 1;
  }
};

/// A box of results.
struct PixelBlock {
  std::int64_t first_image;
  std::int64_t images;
  Range rows;
  Range columns;

  std::int64_t size() const { return images * rows.size() * columns.size(); }
};

/// The length of even pieces that are at most `most` long, or 1.
std::int64_t even_piece(std::int64_t length, std::int64_t most) {
  return ceil_div(length, ceil_div(length, std::max<std::int64_t>(most, 1)));
}

using Offsets = std::array<int, most_sum_rows + register_rows>;

/// Cuts a batch's results into blocks, and lays out a block's patch as [channels, images, height, width].
class Patches {
 public:
  Patches(const Sweep& rows, const Sweep& columns, std::int64_t batch, std::int64_t most_pixels)
      : y(rows),
        x(columns),
        batch_(batch),
        columns_(even_piece(x.results, most_pixels)),
        rows_(columns_ == x.results ? even_piece(y.results, most_pixels / columns_) : 1),
        images_(columns_ == x.results && rows_ == y.results
                    ? even_piece(batch, most_pixels / (rows_ * columns_))
                    : 1),
        height_(y.extent(rows_)),
        width_(x.extent(columns_)) {}

  std::int64_t count() const { return ceil_div(batch_, images_) * down() * across(); }
  std::int64_t pixels() const { return images_ * rows_ * columns_; }
  std::int64_t taps() const { return std::int64_t{y.taps} * x.taps; }
  /// An odd number of cache lines, or channels would compete for a few of the cache's sets.
  std::int64_t channel_size() const { return round_up(images_ * height_ * width_, 16) | 16; }
  /// How many channels to stage at once, so as to have at most `most_taps` over them all.
  std::int64_t channels_at_once(std::int64_t channels, std::int64_t most_taps) const {
    return even_piece(
        channels, std::min(most_taps / std::max<std::int64_t>(taps(), 1), most_patch_size / channel_size()));
  }

  PixelBlock block(std::int64_t index) const {
    const auto piece = [](std::int64_t at, std::int64_t length, std::int64_t end) {
      return Range{static_cast<int>(at * length), static_cast<int>(std::min((at + 1) * length, end))};
    };
    const std::int64_t image = index / across() / down() * images_;
    return {image, std::min(images_, batch_ - image), piece(index / across() % down(), rows_, y.results),
            piece(index % across(), columns_, x.results)};
  }

  /// The spare offsets are 0, since a product reads whole sets of `register_rows`.
  Offsets pixel_offsets(const PixelBlock& block) const {
    return grid_offsets({block.images, block.rows.size(), block.columns.size()},
                        {height_ * width_, y.stride * width_, x.stride});
  }
  Offsets tap_offsets(std::int64_t channels) const {
    return grid_offsets({channels, y.taps, x.taps}, {channel_size(), y.spacing * width_, x.spacing});
  }

  /// `source` is the first channel wanted, of the batch's first image. The padding is the same for any
  /// channels of one block, so it need not be cleared again for those.
  template <class T>
  void stage(const PixelBlock& block, Buffer source, std::int64_t image_size, std::int64_t channels,
             bool clear, T* patch) const {
    const std::int64_t top = y.origin + block.rows.begin * y.stride;
    const std::int64_t left = x.origin + block.columns.begin * x.stride;
    const std::int64_t first_row = std::max<std::int64_t>(top, 0);
    const std::int64_t first_column = std::max<std::int64_t>(left, 0);
    const std::int64_t rows = std::min<std::int64_t>(top + height_, y.sources) - first_row;
    const std::int64_t columns = std::min<std::int64_t>(left + width_, x.sources) - first_column;
    if (clear && (rows < height_ || columns < width_)) std::fill_n(patch, channels * channel_size(), T{});
    if (rows <= 0 || columns <= 0) return;
    for (std::int64_t image = 0; image < block.images; ++image) {
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        const Buffer from = source + ((block.first_image + image) * image_size +
                                      (channel * y.sources + first_row) * x.sources + first_column);
        T* to = patch + channel * channel_size() + (image * height_ + first_row - top) * width_ +
                first_column - left;
        for (std::int64_t row = 0; row < rows; ++row) {
          if (from.dtype == dtype_of<T>())
            std::copy_n(from.as<T>() + row * x.sources, columns, to + row * width_);
          else
            load(from + row * x.sources, columns, to + row * width_);
        }
      }
    }
  }

  /// Calls `body(at, count, first pixel)` for each evenly spaced run of a block's results in one channel.
  template <class Body>
  void for_each_run(const PixelBlock& block, std::int64_t image_size, std::int64_t width,
                    const Body& body) const {
    const bool joins = y.result_step == 1 && x.result_step == 1 && block.columns.size() == width;
    const int rows = joins ? block.rows.size() : 1;
    std::int64_t pixel = 0;
    for (std::int64_t image = block.first_image; image < block.first_image + block.images; ++image) {
      for (int row = block.rows.begin; row < block.rows.end;
           row += rows, pixel += rows * block.columns.size()) {
        body(image * image_size + (y.first_result + row * y.result_step) * width + x.first_result +
                 block.columns.begin * x.result_step,
             rows * block.columns.size(), pixel);
      }
    }
  }

  Sweep y;
  Sweep x;

 private:
  std::int64_t down() const { return ceil_div(y.results, rows_); }
  std::int64_t across() const { return ceil_div(x.results, columns_); }

  static Offsets grid_offsets(std::array<std::int64_t, 3> sizes, std::array<std::int64_t, 3> steps) {
    Offsets offsets{};
    int* next = offsets.data();
    for (std::int64_t i = 0; i < sizes[0]; ++i) {
      for (std::int64_t j = 0; j < sizes[1]; ++j) {
        for (std::int64_t k = 0; k < sizes[2]; ++k)
          *next++ = static_cast<int>(i * steps[0] + j * steps[1] + k * steps[2]);
      }
    }
    return offsets;
  }

  std::int64_t batch_;
  std::int64_t columns_;
  std::int64_t rows_;
  std::int64_t images_;
  std::int64_t height_;
  std::int64_t width_;
};

/// One thread's product of a patch with one panel after another, in its scratch.
template <class T>
class PatchProduct {
 public:
  static std::int64_t scratch_size(std::int64_t rows, std::int64_t columns, std::int64_t patch_size) {
    return max_depth * panel_width<T> + padded(rows) * round_up(columns, panel_width<T>) + patch_size;
  }

  /// The sums are at most [rows, columns].
  PatchProduct(std::int64_t rows, std::int64_t columns, T* scratch)
      : panel(scratch),
        patch(scratch + scratch_size(rows, columns, 0)),
        sums_(scratch + max_depth * panel_width<T>),
        rows_(padded(rows)) {}

  /// Fills the panel from its columns. `column(j, spare)` gives `depth` values, in `spare` if need be.
  template <class Column>
  void pack(std::int64_t columns, std::int64_t depth, const Column& column) {
    const std::int64_t whole = depth / lanes<T> * lanes<T>;
    for (std::int64_t j = 0; j < columns; j += lanes<T>) {
      std::array<const T*, lanes<T>> from;
      for (int lane = 0; lane < lanes<T>; ++lane)
        from[lane] = j + lane < columns ? column(j + lane, lines_[lane].data()) : from[0];
      for (std::int64_t k = 0; k < whole; k += lanes<T>)
        transpose_square([&](int lane) { return from[lane] + k; }, panel + k * panel_width<T> + j,
                         panel_width<T>);
      for (std::int64_t k = whole; k < depth; ++k) {
        for (int lane = 0; lane < lanes<T>; ++lane) panel[k * panel_width<T> + j + lane] = from[lane][k];
      }
    }
  }

  /// Sets or adds to the `columns` of the sums from `first_column`, which is the start of a panel.
  void multiply(const Offsets& row_offsets, std::int64_t rows, const Offsets& depth_offsets,
                std::int64_t depth, std::int64_t first_column, std::int64_t columns, bool add) const {
    constexpr std::array kernels{multiply_rows<1>, multiply_rows<2>,
                                 multiply_rows<std::min(3, register_packets)>,
                                 multiply_rows<register_packets>};
    kernels[ceil_div(columns, lanes<T>) - 1](patch, row_offsets.data(), rows, depth_offsets.data(), depth,
                                             panel, sums_ + first_column * rows_, add);
  }

  /// Calls `body(j, values)` with each column of the sums.
  template <class Body>
  void for_each_column(std::int64_t rows, std::int64_t columns, const Body& body) {
    for (std::int64_t j = 0; j < columns; j += lanes<T>) {
      const T* sums = sums_ + (j - j % panel_width<T>)*rows_ + j % panel_width<T>;
      for (std::int64_t i = 0; i < rows; i += lanes<T>)
        transpose_square([&](int lane) { return sums + (i + lane) * panel_width<T>; }, &lines_[0][i],
                         most_sum_rows);
      for (int lane = 0; lane < lanes<T> && j + lane < columns; ++lane) body(j + lane, lines_[lane].data());
    }
  }

  T* const panel;
  T* const patch;

 private:
  static std::int64_t padded(std::int64_t rows) { return round_up(round_up(rows, register_rows), lanes<T>); }

  template <int Packets>
  static void multiply_rows(const T* values, const int* row_offsets, std::int64_t rows,
                            const int* depth_offsets, std::int64_t depth, const T* packed, T* sums,
                            bool add) {
    for (std::int64_t i = 0; i < rows; i += register_rows) {
      std::array<const T*, register_rows> row;
      for (int r = 0; r < register_rows; ++r) row[r] = values + row_offsets[i + r];
      multiply_panel<T, Packets>(
          row, [=](std::int64_t k) { return depth_offsets[k]; }, packed, depth, sums + i * panel_width<T>,
          panel_width<T>, add);
    }
  }

  T* sums_;
  std::int64_t rows_;
  alignas(64) std::array<std::array<T, most_sum_rows>, lanes<T>> lines_;
};

/// How many columns of sums a task gets, when there are `tasks` for each cut. No cut divides a sum, so the
/// number of threads may decide.
template <class T>
std::int64_t columns_of_task(std::int64_t columns, std::int64_t tasks) {
  const std::int64_t cuts = ceil_div(4 * (omp_get_max_threads() - 1), tasks);
  return round_up(even_piece(columns, std::min(most_sum_columns, columns / std::max<std::int64_t>(cuts, 1))),
                  panel_width<T>);
}

/// Packs the taps that a phase meets, of filters [count, columns, taps].
template <class T>
void pack_reversed_filters(T* panel, const ConvSpec& spec, const Patches& patches, Buffer filters,
                           std::int64_t count, std::int64_t columns) {
  const std::int64_t taps = spec.window.taps();
  const bool whole = columns == panel_width<T> && filters.dtype == dtype_of<T>();
  if (columns < panel_width<T>) std::fill_n(panel, count * patches.taps() * panel_width<T>, T{});
  for (std::int64_t filter = 0; filter < count; ++filter) {
    for (int i = 0; i < patches.y.taps; ++i) {
      for (int j = 0; j < patches.x.taps; ++j, panel += panel_width<T>) {
        const std::int64_t at =
            filter * spec.channels * taps + patches.y.tap(i) * spec.window.x.kernel + patches.x.tap(j);
        if (whole)
          for (int column = 0; column < panel_width<T>; ++column)
            panel[column] = filters.as<T>()[at + column * taps];
        else
          load(filters + at, columns, panel, taps);
      }
    }
  }
}

/// Writes `out`, or one phase of the images.
template <class T>
void correlate(const ConvSpec& spec, const Patches& patches) {
  const bool forward = spec.result == ConvSpec::Result::out;
  const std::int64_t source_planes = forward ? spec.channels : spec.filter_count;
  const std::int64_t result_planes = forward ? spec.filter_count : spec.channels;
  const std::int64_t source_size = forward ? spec.window.inputs() : spec.window.outputs();
  const std::int64_t result_size = forward ? spec.window.outputs() : spec.window.inputs();
  const std::int64_t result_width = forward ? spec.window.x.outputs : spec.window.x.inputs;
  const std::int64_t taps = spec.window.taps();
  const std::int64_t filter_size = spec.channels * taps;
  const std::int64_t at_once =
      patches.taps() == 0 ? source_planes : patches.channels_at_once(source_planes, max_depth);
  const std::int64_t staged = patches.taps() == 0 ? 0 : at_once;
  const std::int64_t most_columns = columns_of_task<T>(result_planes, spec.groups * patches.count());
  const std::int64_t cuts = ceil_div(result_planes, most_columns);
  const Offsets tap_offsets = patches.tap_offsets(staged);

  const auto work = [&](std::int64_t task, T* scratch) {
    const std::int64_t group = task / cuts / patches.count();
    const PixelBlock block = patches.block(task / cuts % patches.count());
    const std::int64_t first = task % cuts * most_columns;
    const std::int64_t columns = std::min(most_columns, result_planes - first);
    const Buffer filters = spec.filters + group * spec.filter_count * filter_size;
    const Offsets pixel_offsets = patches.pixel_offsets(block);
    PatchProduct<T> product(patches.pixels(), most_columns, scratch);
    for (std::int64_t plane = 0; plane < source_planes; plane += at_once) {
      const std::int64_t planes = std::min(staged, source_planes - plane);
      const std::int64_t depth = planes * patches.taps();
      patches.stage(block, (forward ? spec.images : spec.out) + (group * source_planes + plane) * source_size,
                    spec.groups * source_planes * source_size, planes, plane == 0, product.patch);
      for (std::int64_t j = 0; j < columns; j += panel_width<T>) {
        const std::int64_t width = std::min(panel_width<T>, columns - j);
        if (forward) {
          product.pack(width, depth, [&](std::int64_t column, T* spare) {
            return view(filters + ((first + j + column) * filter_size + plane * taps), depth, spare);
          });
        } else {
          pack_reversed_filters(product.panel, spec, patches,
                                filters + (plane * filter_size + (first + j) * taps), planes, width);
        }
        product.multiply(pixel_offsets, block.size(), tap_offsets, depth, j, width, plane > 0);
      }
    }
    product.for_each_column(block.size(), columns, [&](std::int64_t j, T* sums) {
      const std::int64_t plane = group * result_planes + first + j;
      if (spec.bias) {
        T bias;
        load(spec.bias + plane, 1, &bias);
        std::for_each_n(sums, block.size(), [bias](T& sum) { sum += bias; });
      }
      const Buffer result = (forward ? spec.out : spec.images) + plane * result_size;
      patches.for_each_run(block, spec.groups * result_planes * result_size, result_width,
                           [&](auto at, auto count, auto pixel) {
                             store(sums + pixel, count, result + at, patches.x.result_step);
                           });
    });
  };
  parallel_for_with_scratch<T>(
      spec.groups * patches.count() * cuts,
      patches.pixels() * most_columns * (1 + source_planes * patches.taps() / 16),
      PatchProduct<T>::scratch_size(patches.pixels(), most_columns, staged * patches.channel_size()), work);
}

template <class T>
void add_to_filters(const ConvSpec& spec, const Patches& patches) {
  const Window& window = spec.window;
  const std::int64_t taps = window.taps();
  // With many threads and few filters, the channels have to be cut finer too.
  const std::int64_t panels = spec.groups * ceil_div(spec.filter_count, panel_width<T>);
  const std::int64_t at_once = patches.channels_at_once(
      spec.channels, std::min(most_sum_rows, spec.channels * taps / ceil_div(omp_get_max_threads(), panels)));
  const std::int64_t bands = ceil_div(spec.channels, at_once);
  const std::int64_t most_columns = columns_of_task<T>(spec.filter_count, spec.groups * bands);
  const std::int64_t cuts = ceil_div(spec.filter_count, most_columns);
  const Offsets tap_offsets = patches.tap_offsets(at_once);

  const auto work = [&](std::int64_t task, T* scratch) {
    const std::int64_t group = task / cuts / bands;
    const std::int64_t channel = task / cuts % bands * at_once;
    const std::int64_t channels = std::min(at_once, spec.channels - channel);
    const std::int64_t first = group * spec.filter_count + task % cuts * most_columns;
    const std::int64_t columns = std::min(most_columns, (group + 1) * spec.filter_count - first);
    PatchProduct<T> product(at_once * taps, most_columns, scratch);
    for (std::int64_t index = 0; index < patches.count(); ++index) {
      const PixelBlock block = patches.block(index);
      const Offsets pixel_offsets = patches.pixel_offsets(block);
      patches.stage(block, spec.images + (group * spec.channels + channel) * window.inputs(),
                    spec.groups * spec.channels * window.inputs(), channels, true, product.patch);
      for (std::int64_t j = 0; j < columns; j += panel_width<T>) {
        const std::int64_t width = std::min(panel_width<T>, columns - j);
        product.pack(width, block.size(), [&](std::int64_t column, T* spare) {
          const Buffer plane = spec.out + (first + j + column) * window.outputs();
          patches.for_each_run(
              block, spec.groups * spec.filter_count * window.outputs(), window.x.outputs,
              [&](auto at, auto count, auto pixel) { load(plane + at, count, spare + pixel); });
          return spare;
        });
        product.multiply(tap_offsets, channels * taps, pixel_offsets, block.size(), j, width, index > 0);
      }
    }
    product.for_each_column(channels * taps, columns, [&](std::int64_t j, const T* sums) {
      T* total = spec.filters.as<T>() + ((first + j) * spec.channels + channel) * taps;
      std::transform(sums, sums + channels * taps, total, total, std::plus<>());
    });
  };
  parallel_for_with_scratch<T>(
      spec.groups * bands * cuts, spec.batch * window.outputs() * at_once * taps * most_columns / 16,
      PatchProduct<T>::scratch_size(at_once * taps, most_columns, at_once * patches.channel_size()), work);
}

/// Calls `body(patches)` for each correlation that the spec comes to.
template <class Body>
void for_each_correlation(const ConvSpec& spec, const Body& body) {
  const auto& [y, x] = spec.window;
  if (spec.result != ConvSpec::Result::images) {
    return body(Patches(Sweep::to_outputs(y), Sweep::to_outputs(x), spec.batch,
                        spec.result == ConvSpec::Result::out ? most_sum_rows : max_depth));
  }
  for (int row = 0; row < std::min(y.stride, y.inputs); ++row) {
    for (int column = 0; column < std::min(x.stride, x.inputs); ++column)
      body(Patches(Sweep::to_inputs(y, row), Sweep::to_inputs(x, column), spec.batch, most_sum_rows));
  }
}

}  // namespace

bool suits_direct(const ConvSpec& spec) {
  constexpr std::int64_t most_phases = 16;
  const Window& window = spec.window;
  if (suits_depthwise(spec)) return true;
  if (window.taps() > max_depth) return false;
  if (spec.result == ConvSpec::Result::images &&
      std::int64_t{window.y.stride} * window.x.stride > most_phases)
    return false;
  if constexpr (HALFTAPE_ONEDNN != 0) {
    const Matrix operand{spec.images};
    if (suits_onednn({.a = operand,
                      .b = operand,
                      .out = operand,
                      .m = spec.filter_count,
                      .n = spec.batch * window.outputs(),
                      .k = spec.channels * window.taps()}))
      return false;
  }
  bool fits = true;
  for_each_correlation(
      spec, [&](const Patches& patches) { fits = fits && patches.channel_size() <= most_patch_size; });
  return fits;
}

void run(const ConvSpec& spec) {
  if (suits_depthwise(spec)) return convolve_depthwise(spec);
  with_real_type(spec.out.dtype, [&]<class T>(T) {
    for_each_correlation(spec, [&](const Patches& patches) {
      (spec.result == ConvSpec::Result::filters ? add_to_filters<T> : correlate<T>)(spec, patches);
    });
  });
}

}  // namespace halftape::cpu
