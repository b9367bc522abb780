// Small codes, packed into the bits of words.
#include <bit>
#include <numeric>

#include "formats/onnx/ops/shared.h"

namespace pullback::onnx {
namespace {

/// Codes are the digits of a number, the least significant first, which takes `bits` bits.
struct Grouping {
  int64_t radix;
  Shape weights;  ///< Of each digit.
  int64_t bits;
};

Grouping grouping_of(const OnnxNode& node) {
  if (node.has("bits") == (node.has("radix") || node.has("group_size"))) {
    fail("it needs either bits, or radix and group_size");
  }
  if (node.has("bits")) {
    const int64_t bits = node.count("bits");
    if (bits > 8) fail("attribute \"bits\" cannot be {}", bits);
    return {int64_t{1} << bits, {1}, bits};
  }
  const int64_t radix = node.count("radix", {}, 2);
  if (radix > 256) fail("attribute \"radix\" cannot be {}", radix);
  const int64_t size = node.count("group_size");
  Shape weights;
  int64_t limit = 1;
  while (std::ssize(weights) < size) {
    weights.push_back(limit);
    if (__builtin_mul_overflow(limit, radix, &limit)) {
      fail("{} digits of base {} do not fit in 63 bits", size, radix);
    }
  }
  return {radix, weights, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(limit - 1)))};
}

int64_t word_bits(DType dtype) {
  if (dtype != DType::kUInt8 && dtype != DType::kUInt32) {
    fail("words must be uint8 or uint32, not {}", dtype_name(dtype));
  }
  return dtype == DType::kUInt8 ? 8 : 32;
}

Tensor divided_up(const Tensor& count, int64_t size) {
  return floor_divide(count + (size - 1), size);
}

/// Reads the last axis as a stream of fields of `from` bits, and cuts it into `count` fields of
/// `to` bits. Past its end the stream has zeros.
Tensor recut(const Tensor& fields, int64_t from, int64_t to, const Tensor& count) {
  const int64_t most_touched = (to + from - std::gcd(from, to) + from - 1) / from;
  const Tensor padded = pad_last(fields, 0, most_touched);
  const Tensor starts = arange(0, count) * to;
  Tensor result;
  for (int64_t i = 0; i < most_touched; ++i) {
    const Tensor source = floor_divide(starts, from) + i;
    const Tensor field = astype(take(padded, source, -1), DType::kInt64);
    const Tensor offset = source * from - starts;
    result = i == 0 ? right_shift(field, -offset) : result | left_shift(field, offset);
  }
  return result & static_cast<int64_t>((uint64_t{1} << to) - 1);
}

OpOutputs Pack(const OnnxNode& node) {
  const Grouping grouping = grouping_of(node);
  const DType dtype = node.dtype("output_type", DType::kUInt8);
  const Tensor axis = axis_of(node.input(), node.integer("axis", -1));
  const Tensor x = astype(swap_axes(node.input(), axis, -1), DType::kInt64);
  const Tensor codes =
      ops::checked(x, x < grouping.radix, fmt::format("codes must be below {}", grouping.radix));
  const int64_t size = std::ssize(grouping.weights);
  const Tensor groups = divided_up(size_of(x, -1), size);
  const Tensor digits = reshape(pad_last(codes, 0, groups * size - size_of(x, -1)),
                                joined({shape_part(x, 0, -1), groups, size}));
  const Tensor words =
      recut(sum(digits * Tensor::from(grouping.weights), -1), grouping.bits, word_bits(dtype),
            divided_up(groups * grouping.bits, word_bits(dtype)));
  return swap_axes(astype(words, dtype), axis, -1);
}

OpOutputs Unpack(const OnnxNode& node) {
  const Grouping grouping = grouping_of(node);
  const int64_t width = word_bits(node.input().dtype());
  const Tensor axis = axis_of(node.input(), node.integer("axis", -1));
  const Tensor words = swap_axes(node.input(), axis, -1);
  const Tensor count = node.scalar_input(1);
  const Tensor wanted = divided_up(count, std::ssize(grouping.weights));
  const Tensor groups = ops::checked(
      wanted, (count >= 0) & equal(divided_up(wanted * grouping.bits, width), size_of(words, -1)),
      "the count does not fit the number of words");
  const Tensor numbers = expand_dims(recut(words, width, grouping.bits, groups), -1);
  const Tensor digits =
      node.has("bits") ? numbers
                       : floor_divide(numbers, Tensor::from(grouping.weights)) % grouping.radix;
  return swap_axes(slice(merge_from(astype(digits, DType::kUInt8), -2), 0, count, -1), axis, -1);
}

}  // namespace

void add_pack_importers(Importers& table) {
  table.add(kDefaultDomain, {{"Pack", Pack}, {"Unpack", Unpack}});
}

}  // namespace pullback::onnx
