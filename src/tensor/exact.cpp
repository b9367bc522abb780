#include "tensor/exact.h"

#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback {

std::optional<std::string> first_misfit(const Array& numbers, DType dtype) {
  // If an integer wrapped, it changed by so much that the two differ as doubles too.
  const Array before = clone(numbers, DType::kFloat64);
  const Array after = clone(clone(numbers, dtype), DType::kFloat64);
  const bool floats = is_float(numbers.dtype);
  for (int64_t i = 0; i < before.size(); ++i) {
    const double number = before.as<double>()[i];
    if (number == after.as<double>()[i] && (!floats || is_safe_integer(number))) continue;
    const Array wide = clone(numbers, compute_type(numbers.dtype));
    return with_compute_type(wide.dtype,
                             [&]<class T>() { return fmt::format("{}", wide.as<T>()[i]); });
  }
  return std::nullopt;
}

Array exactly_as(const Array& numbers, DType dtype) {
  if (numbers.dtype == dtype) return numbers;
  if (const std::optional<std::string> misfit = first_misfit(numbers, dtype)) {
    fail("the number {} does not fit {}", *misfit, dtype_name(dtype));
  }
  return clone(numbers, dtype);
}

}  // namespace pullback
