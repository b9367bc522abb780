// The elementwise loops that are compiled once: integers, bools, strings and the C library's maths.
#include "backends/cpu/loops.h"

#include <cmath>
#include <numbers>
#include <type_traits>

#include "platform/once.h"
#include "tensor/array.h"
#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::cpu {
namespace {

using Bool = std::uint8_t;

template <class T>
struct Ordered {
  static Bool equal(T a, T b) { return a == b; }
  static Bool less(T a, T b) { return a < b; }
  static Bool less_equal(T a, T b) { return a <= b; }

  static void add_to(LoopTable& table, DType dtype) {
    table.add(dtype, {{ops::kEqual, chunked<equal>},
                      {ops::kLess, chunked<less>},
                      {ops::kLessEqual, chunked<less_equal>}});
  }
};

template <class T>
struct Bits {
  static T both(T a, T b) { return a & b; }
  static T either(T a, T b) { return a | b; }
  static T one(T a, T b) { return a ^ b; }
  static T same(T x) { return x; }
  static T where(Bool condition, T a, T b) { return condition != 0 ? a : b; }

  static void add_to(LoopTable& table, DType dtype) {
    table.add(dtype, {{ops::kBitwiseAnd, chunked<both>},
                      {ops::kBitwiseOr, chunked<either>},
                      {ops::kBitwiseXor, chunked<one>}});
  }
};

/// Arithmetic that may overflow is unsigned, so that it wraps. One loop then serves both signs.
template <class T>
struct Wrapping {
  static T add(T a, T b) { return a + b; }
  static T subtract(T a, T b) { return a - b; }
  static T multiply(T a, T b) { return a * b; }
  static T negative(T x) { return -x; }
  static T flip(T x) { return ~x; }
  static T left_shift(T a, T b) { return b < 8 * sizeof(T) ? a << b : 0; }
};

template <class T>
struct IntegerLoops {
  using Unsigned = std::make_unsigned_t<T>;
  using W = Wrapping<Unsigned>;

  static bool is_negative(T x) { return std::cmp_less(x, 0); }
  static T abs(T x) { return is_negative(x) ? W::negative(x) : x; }
  static T sign(T x) { return (x > 0) - is_negative(x); }
  static T maximum(T a, T b) { return a > b ? a : b; }
  static T minimum(T a, T b) { return a < b ? a : b; }
  static T relu(T x) { return maximum(x, 0); }
  static T clip(T x, T low, T high) { return minimum(maximum(x, low), high); }

  static T right_shift(T a, T b) {
    if (static_cast<Unsigned>(b) < 8 * sizeof(T)) return a >> b;
    return is_negative(a) ? -1 : 0;
  }

  static T truncate_divide(T a, T b) {
    if (b == 0) fail("integer division by zero");
    return std::cmp_equal(b, -1) ? W::negative(a) : a / b;
  }
  static T fmod(T a, T b) { return W::subtract(a, W::multiply(truncate_divide(a, b), b)); }
  static bool rounds_up(T a, T b) { return fmod(a, b) != 0 && is_negative(a) != is_negative(b); }
  static T floor_divide(T a, T b) { return truncate_divide(a, b) - rounds_up(a, b); }
  static T remainder(T a, T b) { return fmod(a, b) + (rounds_up(a, b) ? b : 0); }

  /// A negative power is rounded toward zero, as in PyTorch.
  static T power(T base, T exponent) {
    if (is_negative(exponent)) return abs(base) != 1 ? 0 : (exponent & 1) != 0 ? base : 1;
    Unsigned result = 1;
    for (Unsigned factor = base; exponent != 0; exponent >>= 1, factor *= factor) {
      if ((exponent & 1) != 0) result *= factor;
    }
    return result;
  }

  static void add_to(LoopTable& table) {
    Ordered<T>::add_to(table, dtype_of<T>());
    Bits<Unsigned>::add_to(table, dtype_of<T>());
    table.add(dtype_of<T>(), {
                                 {ops::kAdd, chunked<W::add>},
                                 {ops::kSubtract, chunked<W::subtract>},
                                 {ops::kMultiply, chunked<W::multiply>},
                                 {ops::kNegative, chunked<W::negative>},
                                 {ops::kBitwiseNot, chunked<W::flip>},
                                 {ops::kLeftShift, each<W::left_shift>},
                                 {ops::kRightShift, each<right_shift>},
                                 {ops::kAbs, each<abs>},
                                 {ops::kSign, each<sign>},
                                 {ops::kMaximum, chunked<maximum>},
                                 {ops::kMinimum, chunked<minimum>},
                                 {ops::kRelu, each<relu>},
                                 {ops::kClip, chunked<clip>},
                                 {ops::kTruncateDivide, each<truncate_divide>},
                                 {ops::kFloorDivide, each<floor_divide>},
                                 {ops::kFmod, each<fmod>},
                                 {ops::kRemainder, each<remainder>},
                                 {ops::kPower, each<power>},
                             });
  }
};

template <class T>
struct FloatLoops {
  static T sign(T x) { return x > 0 ? 1 : x < 0 ? -1 : x + 0; }
  static Bool isnan(T x) { return std::isnan(x); }
  static Bool isinf(T x) { return std::isinf(x); }
  static T sin(T x) { return std::sin(x); }
  static T cos(T x) { return std::cos(x); }
  static T tan(T x) { return std::tan(x); }
  static T asin(T x) { return std::asin(x); }
  static T acos(T x) { return std::acos(x); }
  static T atan(T x) { return std::atan(x); }
  static T sinh(T x) { return std::sinh(x); }
  static T cosh(T x) { return std::cosh(x); }
  static T asinh(T x) { return std::asinh(x); }
  static T acosh(T x) { return std::acosh(x); }
  static T atanh(T x) { return std::atanh(x); }
  static T atan2(T y, T x) { return std::atan2(y, x); }
  static T fmod(T a, T b) { return std::fmod(a, b); }
  static T truncate_divide(T a, T b) { return std::trunc(a / b); }

  static T remainder(T a, T b) {
    const T rest = std::fmod(a, b);
    if (rest == 0) return std::copysign(rest, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
  }

  /// Agrees with `remainder`, which floor(a / b) does not where the quotient was rounded up.
  static T floor_divide(T a, T b) {
    if (b == 0) return a / b;
    const T rest = std::fmod(a, b);
    const T quotient = std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
    return quotient == 0 ? std::copysign(T{0}, a / b) : quotient;
  }

  static void add_to(LoopTable& table) {
    Ordered<T>::add_to(table, dtype_of<T>());
    table.add(dtype_of<T>(), {
                                 {ops::kSign, each<sign>},
                                 {ops::kIsnan, chunked<isnan>},
                                 {ops::kIsinf, chunked<isinf>},
                                 {ops::kSin, each<sin>},
                                 {ops::kCos, each<cos>},
                                 {ops::kTan, each<tan>},
                                 {ops::kAsin, each<asin>},
                                 {ops::kAcos, each<acos>},
                                 {ops::kAtan, each<atan>},
                                 {ops::kSinh, each<sinh>},
                                 {ops::kCosh, each<cosh>},
                                 {ops::kAsinh, each<asinh>},
                                 {ops::kAcosh, each<acosh>},
                                 {ops::kAtanh, each<atanh>},
                                 {ops::kAtan2, each<atan2>},
                                 {ops::kFmod, each<fmod>},
                                 {ops::kRemainder, each<remainder>},
                                 {ops::kTruncateDivide, each<truncate_divide>},
                                 {ops::kFloorDivide, each<floor_divide>},
                             });
  }
};

double erf(double x) { return std::erf(x); }
double erfc(double x) { return std::erfc(x); }
double normal_distribution(double x) { return 0.5 * std::erfc(x * -(std::numbers::sqrt2 / 2)); }
double gelu(double x) { return x * normal_distribution(x); }

double gelu_slope(double x) {
  return normal_distribution(x) +
         x * std::exp(-0.5 * x * x) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

/// In borrowed memory, any byte but zero may stand for true.
template <Bool (*kFunction)(Bool, Bool)>
Bool of_truths(Bool a, Bool b) {
  return kFunction(a != 0, b != 0);
}

Bool logical_not(Bool x) { return x == 0; }
Bool equal_text(StringRef a, StringRef b) { return text_of(a) == text_of(b); }

int64_t wrap_index(int64_t index, int64_t length) {
  if (length <= 0 || index < -length || index >= length) {
    fail("index {} is out of range for an axis of length {}", index, length);
  }
  return index < 0 ? index + length : index;
}

LoopTable make_table() {
  LoopTable table;
  FloatLoops<float>::add_to(table);
  FloatLoops<double>::add_to(table);
  IntegerLoops<std::int32_t>::add_to(table);
  IntegerLoops<std::int64_t>::add_to(table);
  IntegerLoops<std::uint64_t>::add_to(table);
  table.add(DType::kBool, {{ops::kEqual, chunked<of_truths<Ordered<Bool>::equal>>},
                           {ops::kLess, chunked<of_truths<Ordered<Bool>::less>>},
                           {ops::kLessEqual, chunked<of_truths<Ordered<Bool>::less_equal>>},
                           {ops::kBitwiseAnd, chunked<of_truths<Bits<Bool>::both>>},
                           {ops::kBitwiseOr, chunked<of_truths<Bits<Bool>::either>>},
                           {ops::kBitwiseXor, chunked<of_truths<Bits<Bool>::one>>},
                           {ops::kLogicalNot, chunked<logical_not>}});
  table.add(DType::kString, {{ops::kEqual, each<equal_text>}});
  table.add(DType::kInt64, {{ops::kWrapIndex, each<wrap_index>}});
  table.add(DType::kFloat64, {{ops::kErf, each<erf>},
                              {ops::kErfc, each<erfc>},
                              {ops::kGelu, each<gelu>},
                              {ops::kGeluSlope, each<gelu_slope>}});
  add_special_loops(table);
  return table;
}

}  // namespace

void LoopTable::add(DType dtype, std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) loops_[&entry.op].emplace_back(dtype, entry.loop);
}

Loop LoopTable::find(const ir::Op& op, DType dtype) const {
  const auto found = loops_.find(&op);
  if (found == loops_.end()) return nullptr;
  for (const auto& [type, loop] : found->second) {
    if (type == dtype) return loop;
  }
  return nullptr;
}

Loop find_loop(const ir::Op& op, DType dtype) {
  if (const Loop loop = vector_loops().find(op, dtype)) return loop;
  if (&op != &ops::kWhere) return platform::once([] { return make_table(); }).find(op, dtype);
  return with_width(item_size(dtype), []<class T>() -> Loop { return chunked<Bits<T>::where>; });
}

Loop copy_loop(size_t width) {
  return with_width(width, []<class T>() -> Loop { return chunked<Bits<T>::same>; });
}

}  // namespace pullback::cpu
