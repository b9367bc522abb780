#pragma once

#include <nanobind/stl/optional.h>

#include <functional>

#include "arguments.h"

// What the generated bindings need: methods, optional operands, callables and several results.
namespace pullback::python {

template <Converted T>
struct Convert<std::optional<T>> {
  static constexpr auto kName = Convert<T>::kName;
  static std::optional<T> from(nb::handle object) { return Argument<T>{object}.optional(); }
};

using Activation = std::function<Tensor(const Tensor&)>;

template <>
struct Convert<Activation> {
  static constexpr auto kName =
      nb::detail::const_name("collections.abc.Callable[[Tensor], TensorLike]");
  /// The result is valid only during the call that `object` is an argument of.
  static Activation from(nb::handle object) {
    if (object.is_none()) return {};
    if (PyCallable_Check(object.ptr()) == 0) wrong_type("a function", object);
    return [object](const Tensor& x) { return Convert<Tensor>::from(object(x)); };
  }
};

/// The tensor, or for `None` an undefined one.
inline Tensor or_undefined(Argument<Tensor> argument) {
  return argument.optional().value_or(Tensor());
}

template <class... Members>
nb::typed<nb::tuple, Members...> to_tuple(const Members&... members) {
  return nb::make_tuple(members...);
}

/// `define`, for a method of the class that `function` takes first.
template <class Result, class Self, class... Args, class... Extra>
void define_method(const char* name, Result (*function)(const Self&, Args...), const char* doc,
                   const Extra&... extra) {
  auto type = nb::borrow<nb::class_<Self>>(nb::type<Self>());
  define(type, name, function, doc, extra...);
}

}  // namespace pullback::python
