#include <halftape/autocast.h>
#include <halftape/autograd.h>
#include <halftape/factories.h>
#include <halftape/gradcheck.h>
#include <halftape/random.h>

#include <algorithm>
#include <cmath>

#include "core/check.h"
#include "inspect/index.h"

namespace halftape {
namespace {

using Doubles = std::vector<double>;

/// Not 1, so that a backward which ignores the gradient that it is given fails.
constexpr double probe_seed = -2;
constexpr std::int64_t most_jacobian_entries = std::int64_t{1} << 24;

/// Moves one element of a tensor at a time, and always puts it back.
class Nudger {
 public:
  explicit Nudger(const Tensor& tensor) : tensor_(tensor.detach()), values_(tensor.to_vector<double>()) {}

  /// Calls `evaluate` with one element moved by about `step`. Also returns the value that it was rounded to.
  template <class Evaluate>
  std::pair<Doubles, double> at(std::size_t element, double step, const Evaluate& evaluate) const {
    Doubles nudged = values_;
    nudged[element] += step;
    if (tensor_.dtype() == DType::f32) nudged[element] = static_cast<float>(nudged[element]);
    write(nudged);
    try {
      Doubles results = evaluate();
      write(values_);
      return {std::move(results), nudged[element]};
    } catch (...) {
      write(values_);
      throw;
    }
  }

 private:
  void write(const Doubles& values) const { tensor_.copy_(from_vector(values, tensor_.shape())); }

  Tensor tensor_;
  Doubles values_;
};

class GradientCheck {
 public:
  GradientCheck(const std::function<Tensors(const Tensors&)>& fn, const Tensors& inputs,
                const GradcheckOptions& options)
      : fn_(fn), inputs_(inputs), outputs_(call()) {
    choose_inputs();
    choose_outputs();
    eps_ = options.eps.value_or(all_f64_ ? 1e-6 : 1e-2);
    atol_ = options.atol.value_or(all_f64_ ? 1e-5 : 1e-3);
    rtol_ = options.rtol.value_or(all_f64_ ? 1e-3 : 1e-2);
    check(eps_ > 0 && atol_ >= 0 && rtol_ >= 0,
          "gradcheck: expected a positive eps, and tolerances of 0 or more");
  }

  /// The first one, or nothing.
  std::string find_difference() const {
    // All of backward comes first, since a nudge makes what the graph saved out of date.
    std::vector<std::vector<Doubles>> jacobian;
    for (const Element& element : rows_) jacobian.push_back(by_backward(element));

    for (std::size_t i = 0; i < varied_.size(); ++i) {
      const Tensor& input = inputs_[varied_[i]];
      const Nudger nudger(input);
      for (std::int64_t column = 0; column < input.numel(); ++column) {
        const Doubles slopes = by_differences(nudger, column);
        for (std::size_t row = 0; row < rows_.size(); ++row) {
          const double claimed = jacobian[row][i][column];
          if (std::isfinite(slopes[row]) &&
              std::abs(claimed - slopes[row]) <= atol_ + rtol_ * std::abs(slopes[row]))
            continue;
          const auto [output, position] = rows_[row];
          return concat("gradcheck: for output ", output, " at ",
                        index_at(outputs_[output].shape(), position), " and input ", varied_[i], " at ",
                        index_at(input.shape(), column), ", backward gives ", claimed,
                        " but finite differences give ", slopes[row]);
        }
      }
    }
    return {};
  }

 private:
  struct Element {
    std::size_t output;
    std::int64_t position;
  };

  Tensors call() const {
    set_random_state(random_);
    return fn_(inputs_);
  }

  void check_precision(const char* role, std::size_t index, const Tensor& tensor) {
    check(!is_half(tensor.dtype()), "gradcheck: ", role, ' ', index, " is ", tensor.dtype(),
          ", which is too coarse for finite differences; use f64 on the CPU, or f32");
    all_f64_ &= tensor.dtype() == DType::f64;
    check(tensor.dtype() == DType::f64 || !autocast_dtype(tensor.device()),
          "gradcheck: autocast is on, and half precision is too coarse for finite differences");
  }

  void choose_inputs() {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (!inputs_[i].defined() || !inputs_[i].requires_grad()) continue;
      check_precision("input", i, inputs_[i]);
      varied_.push_back(i);
      columns_ += inputs_[i].numel();
    }
    check(!varied_.empty(), "gradcheck: expected an input that requires a gradient");
  }

  /// Those on the tape. If none is, backward claims that every floating one is constant.
  void choose_outputs() {
    const bool any_recorded = std::ranges::any_of(outputs_, &Tensor::requires_grad);
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Tensor& output = outputs_[i];
      if (any_recorded ? !output.requires_grad() : !is_floating(output.dtype())) continue;
      check_precision("output", i, output);
      compared_.push_back(i);
      check(std::ssize(rows_) + output.numel() <= most_jacobian_entries / std::max<std::int64_t>(columns_, 1),
            "gradcheck: expected at most 2^24 pairs of an output's and an input's element; use smaller "
            "tensors");
      for (std::int64_t position = 0; position < output.numel(); ++position) rows_.push_back({i, position});
    }
    check(!compared_.empty(), "gradcheck: expected a floating output");
  }

  /// For each varied input.
  std::vector<Doubles> by_backward(Element element) const {
    const Tensor& output = outputs_[element.output];
    Tensors varied;
    for (const std::size_t i : varied_) varied.push_back(inputs_[i]);
    Tensors gradients(varied.size());
    if (output.requires_grad()) {
      Doubles seed(output.numel());
      seed[element.position] = probe_seed;
      gradients =
          grad({output}, varied,
               {.grad_outputs = {from_vector(seed, output.shape(), {output.dtype(), output.device()})},
                .retain_graph = true,
                .allow_unused = true});
    }
    std::vector<Doubles> slopes;
    for (std::size_t i = 0; i < varied.size(); ++i) {
      slopes.push_back(gradients[i].defined() ? gradients[i].to_vector<double>()
                                              : Doubles(varied[i].numel()));
      for (double& slope : slopes.back()) slope = slope == 0 ? 0 : slope / probe_seed;
    }
    return slopes;
  }

  /// For each row.
  Doubles by_differences(const Nudger& nudger, std::int64_t column) const {
    const auto evaluate = [&] {
      const Tensors outputs = call();
      Doubles values;
      for (const std::size_t i : compared_) {
        check(i < outputs.size() && outputs[i].shape() == outputs_[i].shape(),
              "gradcheck: a nudge changed the shape of output ", i);
        std::ranges::copy(outputs[i].to_vector<double>(), std::back_inserter(values));
      }
      return values;
    };
    auto [slopes, high] = nudger.at(column, eps_, evaluate);
    const auto [below, low] = nudger.at(column, -eps_, evaluate);
    check(high != low, "gradcheck: a step of ", eps_, " is lost in rounding beside ", high,
          "; use a larger eps");
    // An output that stays infinite, such as a masked score, is constant.
    for (std::size_t row = 0; row < slopes.size(); ++row)
      slopes[row] = slopes[row] == below[row] ? 0 : (slopes[row] - below[row]) / (high - low);
    return slopes;
  }

  const std::function<Tensors(const Tensors&)>& fn_;
  const Tensors& inputs_;
  RandomState random_ = random_state();
  Tensors outputs_;
  std::vector<std::size_t> varied_;
  std::vector<std::size_t> compared_;
  std::vector<Element> rows_;
  std::int64_t columns_ = 0;
  bool all_f64_ = true;
  double eps_ = 0;
  double atol_ = 0;
  double rtol_ = 0;
};

}  // namespace

bool gradcheck(const std::function<Tensors(const Tensors&)>& fn, const Tensors& inputs,
               const GradcheckOptions& options) {
  const GradMode recording(true);
  const std::string difference = GradientCheck(fn, inputs, options).find_difference();
  check(difference.empty() || !options.raise_exception, difference);
  return difference.empty();
}

bool gradcheck(const std::function<Tensor(const Tensors&)>& fn, const Tensors& inputs,
               const GradcheckOptions& options) {
  return gradcheck([&](const Tensors& arguments) { return Tensors{fn(arguments)}; }, inputs, options);
}

}  // namespace halftape
