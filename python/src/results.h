#pragma once

#include <nanobind/stl/optional.h>

#include "arguments.h"

// Binding methods, and functions that take optional operands or give several tensors.
namespace pullback::python {

template <>
struct Convert<std::optional<Operand>> {
  static constexpr auto kName = nb::detail::const_name("TensorLike");
  static std::optional<Operand> from(nb::handle object) {
    return Argument<Operand>{object}.optional();
  }
};

/// The tensor, or for `None` an undefined one.
inline Tensor or_undefined(Argument<Tensor> argument) {
  return argument.optional().value_or(Tensor());
}

inline TensorList to_results(const Tensors& tensors) { return to_list(tensors); }

/// A struct of two to four tensors, as a tuple.
template <class Fields>
auto to_results(const Fields& fields) {
  const auto tuple = [](const auto&... tensors) {
    return nb::borrow<nb::typed<nb::tuple, std::decay_t<decltype(tensors)>...>>(
        nb::make_tuple(tensors...));
  };
  if constexpr (sizeof(Fields) == 2 * sizeof(Tensor)) {
    const auto& [a, b] = fields;
    return tuple(a, b);
  } else if constexpr (sizeof(Fields) == 3 * sizeof(Tensor)) {
    const auto& [a, b, c] = fields;
    return tuple(a, b, c);
  } else {
    const auto& [a, b, c, d] = fields;
    return tuple(a, b, c, d);
  }
}

/// `define`, for a function that gives `Tensors` or a struct of tensors.
template <class Result, class... Args, class... Extra>
void define_several(nb::module_& module, const char* name, Result (*function)(Args...),
                    const char* doc, const Extra&... extra) {
  const auto call = [function](typename Parameter<Args>::Type... arguments) {
    return to_results(function(arguments...));
  };
  module.def(name, call, extra..., doc);
}

/// `define`, for a method of `Tensor`.
template <class Function, class... Extra>
void define_method(const char* name, Function function, const char* doc, const Extra&... extra) {
  auto type = nb::borrow<nb::class_<Tensor>>(nb::type<Tensor>());
  define(type, name, function, doc, extra...);
}

}  // namespace pullback::python
