#include "dlpack.h"

#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::python {

nb::dlpack::dtype exchange_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  if (dtype >= DType::kString)
    throw nb::buffer_error(fmt::format("DLPack cannot carry {}", dtype_name(dtype)).c_str());
  const Code code = dtype == DType::kBool       ? Code::Bool
                    : dtype == DType::kBFloat16 ? Code::Bfloat
                    : is_float(dtype)           ? Code::Float
                    : is_signed_integer(dtype)  ? Code::Int
                                                : Code::UInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * item_size(dtype)), 1};
}

DType dtype_from(nb::dlpack::dtype exchanged) {
  for (auto i = 0; i < static_cast<int>(DType::kString); ++i) {
    if (exchange_type(static_cast<DType>(i)) == exchanged) return static_cast<DType>(i);
  }
  fail("the array's dtype is not supported");
}

}  // namespace pullback::python
