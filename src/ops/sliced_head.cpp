#include "ops/sliced_head.h"

#include <bit>
#include <utility>

#include "backend/alike.h"
#include "backend/arrays.h"
#include "backend/run.h"
#include "ops/losses.h"
#include "ops/matmul.h"
#include "ops/op.h"
#include "ops/tables.h"

// Slices of classes are the outer loop, so a pass reads each once and holds nothing as large as the weight.
// Forward keeps each row's softmax sums, and backward makes the logits again. A frozen head needs no second
// pass: forward sums the gradient of x as it goes, and rescales it whenever a row's largest logit rises.

namespace halftape {
namespace {

enum HeadInput { head_x, head_weight, head_bias };
enum HeadSlot { slot_divisor, slot_grad_x, slot_rows, slot_weight, slot_bias, slot_labels, slot_softmaxes };

struct HeadSettings {
  std::int64_t slice;
  std::int64_t chunk_rows;
  std::int64_t ignore_index;
  /// Of the matmuls.
  DType dtype;
};

/// The logits of one slice for a run of rows.
struct LogitChunk {
  Array rows_of(const Array& all) const { return all.sliced(0, first, first + logits.size(0)); }

  Array logits;
  std::int64_t first;
  ClassSlice spec;
};

struct SlicedHead {
  /// The CPU's FP32 matmul widens a half weight as it reads it.
  DType table_dtype() const {
    return settings.dtype == DType::f32 && weight.device().is_cpu() ? weight.dtype() : settings.dtype;
  }

  /// A slice of the weight, ready for several kernels.
  Array table(std::int64_t begin, std::int64_t end) const {
    Array slice = weight.sliced(0, begin, end);
    if (slice.dtype() != table_dtype() || !slice.is_contiguous())
      return arrays::clone(slice, table_dtype(), MemoryCategory::workspace);
    slice.buffer();  // Fetches it once for them all.
    return slice;
  }

  Array workspace(const Shape& shape, DType dtype) const {
    return Array::empty(shape, dtype, rows.device(), MemoryCategory::workspace);
  }

  Array room_for_logits() const {
    Array room = workspace({settings.chunk_rows, round_up(settings.slice, logit_alignment)}, settings.dtype);
    if (settings.chunk_rows > 1)
      Observer::tell(&Observer::on_adjustable, "linear_cross_entropy's chunk_rows");
    return room;
  }

  /// No rows still make one chunk, which zeroes the sums over them.
  template <class Body>
  void for_each_chunk(const Array& table, std::int64_t begin, const Array& room, const Body& body) const {
    const std::int64_t count = rows.size(0);
    const std::int64_t classes = table.size(0);
    const arrays::GemmOptions with_bias{
        bias.defined() ? arrays::cast(bias.sliced(0, begin, begin + classes), settings.dtype) : Array()};
    for_each_alike(ceil_div(std::max<std::int64_t>(count, 1), settings.chunk_rows), [&](std::int64_t index) {
      const std::int64_t first = index * settings.chunk_rows;
      const std::int64_t last = std::min(first + settings.chunk_rows, count);
      const Array logits = room.sliced(0, 0, last - first).sliced(1, 0, classes);
      arrays::gemm(logits, rows.sliced(0, first, last), table.transposed(), with_bias);
      body(LogitChunk{logits,
                      first,
                      {.logits = logits.buffer(),
                       .targets = labels.sliced(0, first, last).buffer(),
                       .softmaxes = softmaxes.sliced(0, first, last).buffer(),
                       .rows = last - first,
                       .row_stride = room.size(1),
                       .first_class = begin,
                       .classes = classes,
                       .all_classes = weight.size(0),
                       .ignore_index = settings.ignore_index}});
    });
  }

  HeadSettings settings;
  Array rows;
  Array weight;
  Array bias;
  Array labels;
  Array softmaxes;
};

/// Fills the head's softmaxes too. `grad_x` is undefined, or gets each loss's gradient times the headroom.
void find_losses(const SlicedHead& head, const Array& losses, const Array& grad_x) {
  const Array room = head.room_for_logits();
  const Array target_rows = grad_x.defined() ? head.workspace(grad_x.shape(), head.table_dtype()) : Array();
  if (grad_x.defined()) arrays::fill(grad_x, 0);
  for_each_slice(head.weight.size(0), head.settings.slice, [&](std::int64_t begin, std::int64_t end) {
    const Array table = head.table(begin, end);
    head.for_each_chunk(table, begin, room, [&](const LogitChunk& chunk) {
      if (!grad_x.defined())
        return run(room.device(), SliceLossSpec{chunk.spec, chunk.rows_of(losses).buffer()});
      const Array sum = chunk.rows_of(grad_x);
      run(room.device(),
          SliceLossSpec{chunk.spec, chunk.rows_of(losses).buffer(), sum.buffer(), table.buffer(),
                        chunk.rows_of(target_rows).buffer(), table.size(1), headroom(room.dtype())});
      arrays::gemm(sum, chunk.logits, table, {.addend = sum});
    });
  });
}

/// What each row's loss is multiplied by: one number, or a column with one for each row.
Array take_row_weights(Backward& pass) {
  const Array weights = arrays::map(fn::Div{}, pass.grad().dtype(), {pass.grad(), pass.saved(slot_divisor)});
  return arrays::reshape(weights, {weights.numel(), 1});
}

void give_summed_gradient(Backward& pass, float lifted_by) {
  const Array weights = take_row_weights(pass);
  arrays::map_into(weights, fn::Div{}, {weights, lifted_by});
  Array sums = pass.saved(slot_grad_x);
  Array gradient = arrays::reuse_or_empty(sums, pass.input(head_x).dtype, pass.category(head_x));
  arrays::map_into(as_rows(gradient), fn::Mul{}, {as_rows(std::exchange(sums, {})), weights});
  pass.give(head_x, std::move(gradient));
}

/// Makes the logits again, and from them the gradients that are wanted.
class SecondPass {
 public:
  SecondPass(Backward& pass, const HeadSettings& settings)
      : pass_(pass),
        head_{settings,
              pass.saved(slot_rows),
              pass.saved(slot_weight),
              pass.saved(slot_bias),
              pass.saved(slot_labels),
              pass.saved(slot_softmaxes)},
        weights_(take_row_weights(pass)) {
    if (settings.dtype == DType::f16 && weights_.numel() > 0) lift_weights();
  }

  void give_gradients() {
    for (const auto& [input, sum] : {std::pair{head_x, &grad_x_}, {head_bias, &grad_bias_}}) {
      if (pass_.needs(input))
        *sum = Array::empty(pass_.input(input).shape, weights_.dtype(), weights_.device(),
                            pass_.category(input));
    }
    if (pass_.needs(head_weight))
      pass_.add_into(head_weight, head_.weight.dtype(), [&](const Array& total) { add_slices(total); });
    else
      add_slices({});
    for (const auto& [input, sum] : {std::pair{head_x, &grad_x_}, {head_bias, &grad_bias_}}) {
      if (sum->defined()) pass_.give(input, lowered(std::exchange(*sum, {})));
    }
  }

 private:
  /// Brings the largest weight to the headroom, whatever the loss scale is.
  void lift_weights() {
    constexpr double least = 0x1p-100;
    const DType wide = weights_.dtype();
    const Array sizes = arrays::map(fn::Abs{}, wide, {weights_});
    lowering_ = arrays::reshape(arrays::reduce(ReduceSpec::Kind::max, sizes, {0}, wide), {});
    arrays::map_into(lowering_, fn::Maximum{}, {lowering_, least});
    arrays::map_into(lowering_, fn::Div{}, {lowering_, headroom(DType::f16)});
    arrays::map_into(weights_, fn::Div{}, {weights_, lowering_});
  }

  Array lowered(Array sum) const {
    if (lowering_.defined()) arrays::map_into(sum, fn::Mul{}, {sum, lowering_});
    return sum;
  }

  /// `total` is the weight's gradient, or undefined.
  void add_slices(const Array& total) const {
    const Array room = head_.room_for_logits();
    // A sum that must be lowered or rounded is finished before it is added.
    const bool adds_later = total.defined() && (lowering_.defined() || total.dtype() != weights_.dtype());
    for_each_slice(head_.weight.size(0), head_.settings.slice, [&](std::int64_t begin, std::int64_t end) {
      const Array table = head_.table(begin, end);
      const Array part = total.defined() ? total.sliced(0, begin, end) : total;
      part.buffer_to_change();  // It too is fetched once for all the chunks.
      const Array sum = adds_later ? head_.workspace(part.shape(), weights_.dtype()) : part;
      head_.for_each_chunk(table, begin, room, [&](const LogitChunk& chunk) {
        add_chunk(chunk, table);
        if (!sum.defined()) return;
        arrays::gemm(sum, chunk.logits.transposed(), chunk.rows_of(head_.rows),
                     {.addend = adds_later && chunk.first == 0 ? Array() : sum});
      });
      if (adds_later) arrays::map_into(part, fn::Add{}, {part, lowered(sum)});
    });
  }

  /// Turns the logits into their gradient, and adds their share to the gradients of x and the bias.
  void add_chunk(const LogitChunk& chunk, const Array& table) const {
    const Device device = table.device();
    const std::int64_t begin = chunk.spec.first_class;
    const std::int64_t stride = weights_.numel() > 1 ? 1 : 0;
    run(device, SliceLossGradSpec{chunk.spec, weights_.buffer() + chunk.first * stride, stride});
    if (grad_x_.defined()) {
      const Array sum = chunk.rows_of(as_rows(grad_x_));
      arrays::gemm(sum, chunk.logits, table, {.addend = begin > 0 ? sum : Array()});
    }
    if (grad_bias_.defined()) {
      const Array sum = as_rows(grad_bias_.sliced(0, begin, begin + table.size(0)));
      const Array ones =
          arrays::full({1, chunk.spec.rows}, 1, head_.settings.dtype, device, MemoryCategory::workspace);
      arrays::gemm(sum, ones, chunk.logits, {.addend = chunk.first > 0 ? sum : Array()});
    }
  }

  Backward& pass_;
  SlicedHead head_;
  Array weights_;
  /// In FP16, the factor that undoes `lift_weights`.
  Array lowering_;
  Array grad_x_;
  Array grad_bias_;
};

std::int64_t rows_beside_slice(std::int64_t slice, Device device) {
  return static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(2 * slice_elements(device) / slice));
}

}  // namespace

Tensor sliced_head_loss(const Tensor& x, const Tensor& weight, const Tensor& targets,
                        const LinearCrossEntropyOptions& options, std::int64_t slice) {
  constexpr std::string_view op_name = "linear_cross_entropy";
  const Tensor& bias = options.bias;
  const Device device = x.device();
  const Array labels = flat_targets(op_name, x, targets);
  const std::int64_t count = labels.numel();
  const std::int64_t chunk_rows =
      std::min(options.chunk_rows.value_or(rows_beside_slice(slice, device)), count);
  const HeadSettings settings{slice, std::max<std::int64_t>(chunk_rows, 1), options.ignore_index,
                              linear_dtype(op_name, x, weight, bias)};
  const DType wide = compute_dtype(settings.dtype);

  Op op(op_name, {x, weight, bias, targets});
  op.depends_on(options.ignore_index, options.reduction, settings.chunk_rows, slice);
  const SlicedHead head{settings,         as_rows(op.operand(x, settings.dtype)),
                        array_of(weight), bias.defined() ? array_of(bias) : Array(),
                        labels,           Array::empty({count, RunningSoftmax<float>::size}, wide, device)};
  op.note_cast(weight, head.table_dtype());
  if (bias.defined()) op.note_cast(bias, settings.dtype);
  const bool trains = op.needs_grad(head_weight) || op.needs_grad(head_bias);
  const Array grad_x = op.needs_grad(head_x) && !trains ? Array::empty(x.shape(), wide, device) : Array();
  const Array losses = Array::empty(targets.shape(), wide, device);
  find_losses(head, arrays::reshape(losses, {count}), grad_x.defined() ? as_rows(grad_x) : grad_x);

  const Array divisor = loss_divisor(labels, options.ignore_index, options.reduction, wide);
  op.save(divisor);
  op.save(grad_x);
  for (const Array& array : {head.rows, head.weight, head.bias, labels, head.softmaxes})
    op.save_if(trains, array);
  return op.finish(options.reduction == Reduction::none ? losses : reduce_losses(losses, divisor),
                   [settings, trains](Backward& pass) {
                     if (trains) return SecondPass(pass, settings).give_gradients();
                     give_summed_gradient(pass, headroom(settings.dtype));
                   });
}

}  // namespace halftape
