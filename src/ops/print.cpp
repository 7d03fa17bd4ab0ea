#include <halftape/ops.h>

#include <ostream>

namespace halftape {

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  constexpr std::int64_t most_values = 12;
  if (!tensor.defined()) return out << "undefined";
  out << tensor.dtype() << ' ' << tensor.shape() << " on " << tensor.device() << " {";
  const Tensor first = slice(reshape(tensor.detach(), {-1}), 0, 0, most_values);
  const auto print = [&](const auto& values) {
    for (std::size_t i = 0; i < values.size(); ++i) out << (i > 0 ? ", " : "") << values[i];
  };
  if (is_floating(tensor.dtype()))
    print(first.to_vector<double>());
  else
    print(first.to_vector<std::int64_t>());
  return out << (tensor.numel() > most_values ? ", ...}" : "}");
}

}  // namespace halftape
