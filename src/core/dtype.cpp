#include <halftape/dtype.h>

#include <array>
#include <ostream>

namespace halftape {

std::string_view to_string(DType dtype) {
  constexpr std::array names{"boolean", "u8", "i32", "i64", "f16", "bf16", "f32", "f64"};
  return names.at(static_cast<std::size_t>(dtype));
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

}  // namespace halftape
