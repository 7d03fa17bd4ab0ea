#pragma once

#include <halftape/tensor.h>

#include <concepts>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#pragma GCC visibility push(default)
namespace halftape::detail {

template <class T>
concept TupleLike = requires {
  std::tuple_size<T>::value;
};

template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;

/// Leaves out containers of themselves, such as a path or a JSON value.
template <class T>
concept Container = !std::same_as<T, typename T::value_type> && requires(T & value) {
  value.begin();
  value.end();
};

/// Whether `T` is a tensor, or has one somewhere in its vectors, maps, tuples and optionals.
template <class T>
constexpr bool holds_tensors() {
  if constexpr (std::same_as<T, Tensor>) {
    return true;
  } else if constexpr (Optional<T> || Container<T>) {
    return holds_tensors<std::remove_cv_t<typename T::value_type>>();
  } else if constexpr (TupleLike<T>) {
    return []<std::size_t... I>(std::index_sequence<I...>) {
      return (holds_tensors<std::remove_cvref_t<std::tuple_element_t<I, T>>>() || ...);
    }
    (std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    return false;
  }
}

/// Calls `visit(Tensor&)` on each tensor in `tree`, in a fixed order.
template <class T, class Visit>
void for_each_tensor(T& tree, const Visit& visit) {
  if constexpr (!holds_tensors<std::remove_cv_t<T>>()) {
    return;
  } else if constexpr (std::same_as<std::remove_cv_t<T>, Tensor>) {
    visit(tree);
  } else if constexpr (Optional<T>) {
    if (tree) for_each_tensor(*tree, visit);
  } else if constexpr (Container<T>) {
    static_assert(
        !std::same_as<decltype(tree.begin()), decltype(std::as_const(tree).begin())>,
        "pass a container that owns its tensors, not a span: they would be replaced in the caller's");
    for (auto& element : tree) for_each_tensor(element, visit);
  } else {
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      static_assert(
          !((std::is_reference_v<std::tuple_element_t<I, T>> &&
             holds_tensors<std::remove_cvref_t<std::tuple_element_t<I, T>>>()) ||
            ...),
          "pass a tuple of tensors, not of references to them: they would be replaced in the caller's");
      (for_each_tensor(std::get<I>(tree), visit), ...);
    }
    (std::make_index_sequence<std::tuple_size_v<T>>());
  }
}

}  // namespace halftape::detail
#pragma GCC visibility pop
