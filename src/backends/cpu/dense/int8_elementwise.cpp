// What lies between quantised layers: sums, products, means, tables and the quantiser itself.
#include <cmath>
#include <cstring>

#include "backends/cpu/kernels.h"
#include "backends/cpu/rows.h"
#include "backends/cpu/targets.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/int8_elementwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/int8-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

using std::uint8_t;

HWY_INLINE Int32Vector load_widened(const uint8_t* from) {
  return hn::PromoteTo(Full<std::int32_t>(), hn::LoadU(hn::Rebind<uint8_t, Full<float>>(), from));
}

HWY_INLINE VectorOf<float> load_widened(const float* from) {
  return hn::LoadU(Full<float>(), from);
}

HWY_INLINE VectorOf<float> floats(Int32Vector x) { return hn::ConvertTo(Full<float>(), x); }

/// Writes the levels of `function(a, b)`.
template <class T, class Function>
HWY_INLINE void write_levels(const T* a, const T* b, uint8_t* to, int64_t count,
                             const ops::Levels& levels, Function function) {
  constexpr int kVectors = 4;
  constexpr int64_t kLanes = kLanesOf<float>;
  constexpr int64_t kBlock = kVectors * kLanes;
  const LevelWriter writer(levels);
  T rest[2][kBlock] = {};
  for (; count > 0; count -= kBlock, a += kBlock, b += kBlock, to += kBlock) {
    if (HWY_UNLIKELY(count < kBlock)) {
      a = static_cast<T*>(std::memcpy(rest[0], a, count * sizeof(T)));
      b = static_cast<T*>(std::memcpy(rest[1], b, count * sizeof(T)));
    }
    decltype(function(load_widened(a), load_widened(b))) values[kVectors];
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      values[v] = function(load_widened(a + v * kLanes), load_widened(b + v * kLanes));
    }
    writer.store(values, to, std::min(count, kBlock));
  }
}

HWY_INLINE VectorOf<float> number(const ir::Attributes& attributes, std::string_view name) {
  return hn::Set(Full<float>(), static_cast<float>(attributes.get<double>(name)));
}

void add_bytes(const uint8_t* a, const uint8_t* b, uint8_t* to, int64_t count,
               const ir::Attributes& attributes) {
  const auto a_scale = number(attributes, "a_scale");
  const auto b_scale = number(attributes, "b_scale");
  const auto offset = number(attributes, "offset");
  write_levels(a, b, to, count, ops::Levels::of(attributes),
               [=](Int32Vector x, Int32Vector y) HWY_ATTR {
                 return hn::MulAdd(floats(x), a_scale, hn::MulAdd(floats(y), b_scale, offset));
               });
}

void multiply_bytes(const uint8_t* a, const uint8_t* b, uint8_t* to, int64_t count,
                    const ir::Attributes& attributes) {
  const auto a_zero = number(attributes, "a_zero");
  const auto b_zero = number(attributes, "b_zero");
  const auto scale = number(attributes, "scale");
  write_levels(a, b, to, count, ops::Levels::of(attributes),
               [=](Int32Vector x, Int32Vector y)
                   HWY_ATTR { return (floats(x) - a_zero) * (floats(y) - b_zero) * scale; });
}

HWY_INLINE Int32Vector whole(int64_t number) {
  return hn::Set(Full<std::int32_t>(), static_cast<std::int32_t>(number));
}

double real_factor(const ops::FactorTable& table, int64_t channel) {
  return std::ldexp(static_cast<double>(*table.at(ops::FactorTable::kMultiplier, channel)),
                    -static_cast<int>(*table.at(ops::FactorTable::kShift, channel)));
}

HWY_NOINLINE Int32Vector exact_sum(Int32Vector x, Int32Vector y, const ops::Combination& how,
                                   const ops::FactorTable& table) {
  const Int32Vector left = LaneFactors::all(table, 0).times(x * whole(how.gain));
  const Int32Vector right = LaneFactors::all(table, 1).times(y * whole(how.gain));
  return LaneFactors::all(table, 2).times(how.kind == ops::Combination::kSum ? left + right
                                                                             : left - right);
}

void combine_bytes(const uint8_t* a, const uint8_t* b, uint8_t* to, int64_t count,
                   const ops::Combination& how, const ops::FactorTable& table,
                   const ops::Levels& levels) {
  const Int32Vector a_zero = whole(how.a_zero);
  const Int32Vector b_zero = whole(how.b_zero);
  if (how.kind == ops::Combination::kProduct) {
    const LaneFactors factor = LaneFactors::all(table, 0);
    return write_levels(
        a, b, to, count,
        levels, [=](Int32Vector x, Int32Vector y) HWY_ATTR __attribute__((always_inline)) {
          return factor.times((x - a_zero) * (y - b_zero));
        });
  }
  // A sum in floats rounds to the same integer as that in fixed point, unless it is nearer to a
  // half than the errors of both together.
  const double last = real_factor(table, 2);
  const double first = real_factor(table, 0) * static_cast<double>(how.gain) * last;
  const double second = real_factor(table, 1) * static_cast<double>(how.gain) * last;
  const double error = 4 * std::abs(last) + 0x1p-14 * (std::abs(first) + std::abs(second));
  const auto real = [](double x) HWY_ATTR { return hn::Set(Full<float>(), static_cast<float>(x)); };
  const auto a_scale = real(first);
  const auto b_scale = real(how.kind == ops::Combination::kSum ? second : -second);
  const auto safe = real(0.5 - error);
  write_levels(
      a, b, to, count, levels,
      [ =, &how, &table ](Int32Vector x, Int32Vector y) HWY_ATTR __attribute__((always_inline)) {
        const auto sum = hn::MulAdd(floats(x - a_zero), a_scale, floats(y - b_zero) * b_scale);
        const Int32Vector nearest = hn::NearestInt(sum);
        if (HWY_LIKELY(hn::AllTrue(Full<float>(), hn::Abs(sum - floats(nearest)) < safe)))
          return nearest;
        return exact_sum(x - a_zero, y - b_zero, how, table);
      });
}

void flip_signs(const uint8_t* from, uint8_t* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = from[i] ^ 0x80U;
}

void quantize_floats(const float* from, uint8_t* to, int64_t count, float scale, int64_t zero,
                     int64_t nan) {
  const auto divisor = hn::Set(Full<float>(), scale);
  const auto for_nan = hn::Set(Full<float>(), static_cast<float>(nan - zero));
  write_levels(from, from, to, count, {zero}, [=](VectorOf<float> x, VectorOf<float>) HWY_ATTR {
    const auto steps = x / divisor;
    return hn::IfThenElse(hn::IsNaN(steps), for_nan, steps);
  });
}

/// Adds `rows` rows, each of `count` bytes, to `sums`.
void sum_rows(const uint8_t* from, int64_t rows, int64_t count, std::int32_t* sums) {
  const Full<std::int32_t> d;
  constexpr int64_t kLanes = kLanesOf<std::int32_t>;
  for (const uint8_t* end = from + rows * count; from != end; from += count) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes)
      hn::StoreU(hn::LoadU(d, sums + i) + load_widened(from + i), d, sums + i);
    for (; i < count; ++i) sums[i] += from[i];
  }
}

void look_up_bytes(const uint8_t* from, const uint8_t* table, uint8_t* to, int64_t count) {
  int64_t i = 0;
#if HWY_TARGET == HWY_AVX3
  constexpr int64_t kLanes = kLanesOf<uint8_t>;
  // The low seven bits of each index choose among two vectors of the table.
  const auto look_up = [](__m512i indices, const uint8_t* half) HWY_ATTR {
    asm("vpermi2b %2, %1, %0"
        : "+v"(indices)
        : "v"(_mm512_loadu_si512(half)), "v"(_mm512_loadu_si512(half + kLanes)));
    return indices;
  };
  for (const int64_t end = __builtin_cpu_supports("avx512vbmi") ? count : 0; i + kLanes <= end;
       i += kLanes) {
    const __m512i indices = _mm512_loadu_si512(from + i);
    _mm512_storeu_si512(
        to + i, _mm512_mask_blend_epi8(_mm512_movepi8_mask(indices), look_up(indices, table),
                                       look_up(indices, table + 2 * kLanes)));
  }
#endif
  for (; i < count; ++i) to[i] = table[from[i]];
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {
namespace {

using ir::Call;
using std::uint8_t;

HWY_EXPORT(add_bytes);
HWY_EXPORT(combine_bytes);
HWY_EXPORT(flip_signs);
HWY_EXPORT(look_up_bytes);
HWY_EXPORT(multiply_bytes);
HWY_EXPORT(quantize_floats);
HWY_EXPORT(sum_rows);

/// Lays the first `count` operands out alike and without gaps, and makes the result so too. It
/// takes the place of an operand that nothing else needs.
const Array& allocate_alike(Call& call, size_t count) {
  const Dims& shape = call.shape();
  const Array& model = call.input(call.input().shape == shape ? 0 : count - 1);
  const Dims strides = strides_in_order(shape, memory_order(shape, model.broadcast(shape).strides));
  for (size_t i = 0; i < count; ++i) {
    if (call.input(i).shape != shape) call.inputs[i] = call.input(i).broadcast(shape);
    with_strides(call, i, strides);
  }
  for (size_t i = 0; i < count; ++i) {
    if (call.input(i).dtype == call.types[0].dtype && call.owns(i))
      return call.outputs[0].emplace<Array>(call.input(i));
  }
  return call.allocate(0, strides);
}

/// Calls `visit(first, count)` for ranges of whole cache lines that cover `size` bytes.
void for_ranges(int64_t size, FunctionRef<void(int64_t, int64_t)> visit) {
  constexpr int64_t kBlock = 1024;
  parallel_for(divide_up(size, kBlock), kBlock / 4, [&](const Share& share) {
    visit(share.begin * kBlock, std::min(size, share.end * kBlock) - share.begin * kBlock);
  });
}

using LevelsLoop = void (*)(const uint8_t* a, const uint8_t* b, uint8_t* to, int64_t count,
                            const ir::Attributes& attributes);

void run_levels_loop(Call& call, LevelsLoop loop) {
  const Array& result = allocate_alike(call, 2);
  for_ranges(result.size(), [&](int64_t first, int64_t count) {
    loop(call.input().as<uint8_t>() + first, call.input(1).as<uint8_t>() + first,
         result.as<uint8_t>() + first, count, call.attributes);
  });
}

void add_int8(Call& call) { run_levels_loop(call, &HWY_DYNAMIC_DISPATCH(add_bytes)); }
void multiply_int8(Call& call) { run_levels_loop(call, &HWY_DYNAMIC_DISPATCH(multiply_bytes)); }

void combine_int8(Call& call) {
  const Array& result = allocate_alike(call, 2);
  const ir::Attributes& given = call.attributes;
  const ops::Combination how{static_cast<ops::Combination::Kind>(given.integer("kind")),
                             given.integer("a_zero"), given.integer("b_zero"),
                             given.integer("gain")};
  const ops::FactorTable table = ops::FactorTable::of(call.contiguous_input(2));
  const ops::Levels levels = ops::Levels::of(call.contiguous_input(3));
  for_ranges(result.size(), [&](int64_t first, int64_t count) {
    HWY_DYNAMIC_DISPATCH(combine_bytes)
    (call.input().as<uint8_t>() + first, call.input(1).as<uint8_t>() + first,
     result.as<uint8_t>() + first, count, how, table, levels);
  });
}

void quantize_int8(Call& call) {
  const Array& result = allocate_alike(call, 1);
  const float scale = *call.input(1).as<float>();
  const auto zero = static_cast<int64_t>(*call.input(2).as<float>());
  const int64_t nan = call.attributes.integer("nan");
  for_ranges(result.size(), [&](int64_t first, int64_t count) {
    HWY_DYNAMIC_DISPATCH(quantize_floats)
    (call.input().as<float>() + first, result.as<uint8_t>() + first, count, scale, zero, nan);
  });
}

void global_average_pool_int8(Call& call) {
  constexpr int64_t kMostRows = INT32_MAX / UINT8_MAX;
  const Dims shape = call.input().shape;
  const Array& image =
      with_strides(call, 0, strides_in_order(shape, channels_last_order(shape.size())));
  const int64_t channels = shape[1];
  const int64_t pixels = product(shape.sub(2));
  const int64_t zero = call.attributes.integer("zero");
  const Array& result = call.allocate();
  const Array sums = Array::zeros(DType::kInt32, result.shape, *call.environment.scratch);
  const Array totals = Array::zeros(DType::kInt64, result.shape, *call.environment.scratch);
  parallel_for(shape[0], pixels * channels / 8 + 1, [&](const Share& share) {
    for (int64_t first = share.begin * channels; first < share.end * channels; first += channels) {
      std::int32_t* const part = sums.as<std::int32_t>() + first;
      int64_t* const total = totals.as<int64_t>() + first;
      for (int64_t row = 0; row < pixels; row += kMostRows) {
        HWY_DYNAMIC_DISPATCH(sum_rows)
        (image.as<uint8_t>() + first * pixels + row * channels, std::min(kMostRows, pixels - row),
         channels, part);
        for (int64_t i = 0; i < channels; ++i) total[i] += std::exchange(part[i], 0);
      }
      for (int64_t i = 0; i < channels; ++i) {
        result.as<float>()[first + i] =
            static_cast<float>(total[i] - zero * pixels) / static_cast<float>(pixels);
      }
    }
  });
}

void shift_int8(Call& call) {
  const Array& result = allocate_alike(call, 1);
  HWY_DYNAMIC_DISPATCH(flip_signs)(call.input().as<uint8_t>(), result.as<uint8_t>(), result.size());
}

void lookup_int8(Call& call) {
  const Array& result = allocate_alike(call, 1);
  const auto* table = call.contiguous_input(1).as<uint8_t>();
  for_ranges(result.size(), [&](int64_t first, int64_t count) {
    HWY_DYNAMIC_DISPATCH(look_up_bytes)
    (call.input().as<uint8_t>() + first, table, result.as<uint8_t>() + first, count);
  });
}

}  // namespace

ir::Kernels int8_elementwise_kernels() {
  return {{ops::kAddInt8, add_int8},
          {ops::kCombineInt8, combine_int8},
          {ops::kGlobalAveragePoolInt8, global_average_pool_int8},
          {ops::kLookupInt8, lookup_int8},
          {ops::kMultiplyInt8, multiply_int8},
          {ops::kQuantizeInt8, quantize_int8},
          {ops::kShiftInt8, shift_int8}};
}

}  // namespace pullback::cpu
#endif
