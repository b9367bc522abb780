#pragma once

#include <nanobind/nanobind.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "pullback/ops/reduce.h"
#include "pullback/tensor.h"

// Arguments are converted inside the call rather than by nanobind, so that a failure says why.
namespace pullback::python {

namespace nb = nanobind;
using namespace nb::literals;

/// How a Python object becomes a `T`, and what the stubs call such objects.
template <class T>
struct Convert {};

template <>
struct Convert<Tensor> {
  static constexpr auto kName = nb::detail::const_name("TensorLike");
  /// Arrays are shared, not copied. Python's own floats become float32.
  static Tensor from(nb::handle object);
};

template <>
struct Convert<Tensors> {
  static constexpr auto kName = nb::detail::const_name("collections.abc.Sequence[TensorLike]");
  static Tensors from(nb::handle object);
};

template <>
struct Convert<Operand> {
  static constexpr auto kName = nb::detail::const_name("TensorLike");
  static Operand from(nb::handle object);
};

template <>
struct Convert<Ints> {
  static constexpr auto kName = nb::detail::const_name("IntsLike");
  static Ints from(nb::handle object);
};

template <>
struct Convert<Axes> {
  static constexpr auto kName = nb::detail::const_name("IntsLike");
  static Axes from(nb::handle object);
};

template <>
struct Convert<Shape> {
  static constexpr auto kName = nb::detail::const_name("collections.abc.Sequence[int]");
  static Shape from(nb::handle object);
};

template <>
struct Convert<DType> {
  static constexpr auto kName = nb::detail::const_name("numpy.typing.DTypeLike");
  static DType from(nb::handle object);
};

template <>
struct Convert<std::string> {
  static constexpr auto kName = nb::detail::const_name("str");
  static std::string from(nb::handle object);
};

template <class T>
concept Converted = requires {
  Convert<T>::kName;
};

/// An argument that has not been converted yet.
template <Converted T>
struct Argument {
  operator T() const { return Convert<T>::from(object); }
  [[nodiscard]] T get() const { return Convert<T>::from(object); }
  [[nodiscard]] std::optional<T> optional() const {
    return object.is_none() ? std::nullopt : std::optional(get());
  }

  nb::handle object;
};

template <class T>
struct Parameter {
  using Type = T;
};

template <class T>
requires Converted<std::decay_t<T>>
struct Parameter<T> {
  using Type = Argument<std::decay_t<T>>;
};

/// Binds a function whose parameters may be of the types above. Functions of one signature share
/// an instantiation.
template <class Scope, class Result, class... Args, class... Extra>
void define(Scope& scope, const char* name, Result (*function)(Args...), const char* doc,
            const Extra&... extra) {
  const auto call = [function](typename Parameter<Args>::Type... arguments) {
    return function(arguments...);
  };
  scope.def(name, call, extra..., doc);
}

/// The tensor that `object` is, or null.
const Tensor* tensor_in(nb::handle object);

/// The position of `name` among `choices`. `what` names the argument in the error.
int choose(std::string_view what, std::string_view name,
           std::initializer_list<std::string_view> choices);

/// Raises "expected `what`, but got ...".
[[noreturn]] void wrong_type(std::string_view what, nb::handle object);

using TensorList = nb::typed<nb::list, Tensor>;
TensorList to_list(const Tensors& tensors);

}  // namespace pullback::python

template <class T>
struct nanobind::detail::type_caster<pullback::python::Argument<T>> {
  NB_TYPE_CASTER(pullback::python::Argument<T>, pullback::python::Convert<T>::kName)

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.object = source;
    return true;
  }
};
