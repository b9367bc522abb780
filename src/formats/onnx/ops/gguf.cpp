// DequantizePacked, of the block formats of GGUF. Every tensor here has a row for each block.
#include <algorithm>

#include "formats/onnx/ops/shared.h"
#include "pullback/ops/array.h"

namespace pullback::onnx {
namespace {

Tensor real(const Tensor& x) { return astype(x, DType::kFloat32); }

Tensor bytes(const Tensor& blocks, int64_t first, int64_t count) {
  return slice(blocks, first, first + count, 1);
}

/// The little-endian number of that type at byte `first`, as float32.
Tensor number(const Tensor& blocks, int64_t first, DType dtype = DType::kFloat16) {
  const auto size = static_cast<int64_t>(item_size(dtype));
  return expand_dims(real(bitcast(bytes(blocks, first, size), dtype)), 1);
}

Tensor signed_bytes(const Tensor& blocks, int64_t first, int64_t count) {
  return real(astype(bytes(blocks, first, count), DType::kInt8));
}

/// `x` in runs of `length` bytes, with an axis before each run for its several readings.
Tensor runs(const Tensor& x, int64_t length) {
  return reshape(x, joined({size_of(x, 0), floor_divide(size_of(x, 1), length), 1, length}));
}

/// The fields of `bits` bits in `x`. A run of `length` bytes gives the lowest field of each byte,
/// then the next of each, and so on.
Tensor fields(const Tensor& x, int64_t bits, int64_t length) {
  const Tensor shifts = expand_dims(astype(arange(0, 8, bits), DType::kUInt8), 1);
  return merge_from(right_shift(runs(x, length), shifts) & ((1 << bits) - 1), 1);
}

/// The same for `count` digits of base 3, less 1. A byte is their fraction, in 256ths.
Tensor trits(const Tensor& x, int64_t count) {
  const Tensor powers = expand_dims(power(3, astype(arange(0, count), DType::kInt32)), 1);
  const Tensor rest = (expand_dims(astype(x, DType::kInt32), 1) * powers) & 255;
  return real(merge_from(right_shift(rest * 3, 8) - 1, 1));
}

/// `codes` times the scale of their part of the block, less its offset if there are `offsets`.
Tensor by_part(const Tensor& codes, const Tensor& scales, const Tensor& offsets = {}) {
  const Tensor parts = size_of(scales, 1);
  const Tensor shape = joined({size_of(codes, 0), parts, floor_divide(size_of(codes, 1), parts)});
  const Tensor y = reshape(real(codes), shape) * expand_dims(scales, 2);
  return merge_from(offsets.defined() ? y - expand_dims(offsets, 2) : y, 1);
}

/// The 32 codes of 4 bits that start at byte `first`.
Tensor four_bits(const Tensor& b, int64_t first) { return fields(bytes(b, first, 16), 4, 16); }

/// The same for 5 bits, whose highest come first.
Tensor five_bits(const Tensor& b, int64_t first) {
  return four_bits(b, first + 4) | left_shift(fields(bytes(b, first, 4), 1, 1), 4);
}

Tensor nonlinear(const Tensor& codes) {
  const std::vector<float> levels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113};
  return take(Tensor::from(levels), astype(codes, DType::kInt32));
}

/// Twice the values of float4 codes. Their -0 counts as 0.
Tensor doubled_float4(const Tensor& codes) {
  const std::vector<float> levels = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  return take(Tensor::from(levels), astype(codes, DType::kInt32));
}

/// Q4_K and Q5_K, in which 12 bytes hold a scale and an offset of 6 bits for each of 8 parts.
Tensor with_six_bit_scales(const Tensor& b, const Tensor& codes) {
  const auto six_bits = [&](int64_t first, int64_t shift) {
    const Tensor own = bytes(b, first, 4);
    const Tensor low = right_shift(bytes(b, 12, 4), shift) & 15;
    return real(concatenate({own & 63, low | left_shift(right_shift(own, 6), 4)}, 1));
  };
  return by_part(codes, number(b, 0) * six_bits(4, 0), number(b, 2) * six_bits(8, 4));
}

Tensor q4_0(const Tensor& b) { return number(b, 0) * (real(four_bits(b, 2)) - 8); }
Tensor q4_1(const Tensor& b) { return number(b, 0) * real(four_bits(b, 4)) + number(b, 2); }
Tensor q5_0(const Tensor& b) { return number(b, 0) * (real(five_bits(b, 2)) - 16); }
Tensor q5_1(const Tensor& b) { return number(b, 0) * real(five_bits(b, 4)) + number(b, 2); }
Tensor q8_0(const Tensor& b) { return number(b, 0) * signed_bytes(b, 2, 32); }
Tensor q8_1(const Tensor& b) { return number(b, 0) * signed_bytes(b, 4, 32); }
Tensor q8_k(const Tensor& b) { return number(b, 0, DType::kFloat32) * signed_bytes(b, 4, 256); }
Tensor q1_0(const Tensor& b) {
  return number(b, 0) * (2 * real(fields(bytes(b, 2, 16), 1, 1)) - 1);
}
Tensor q2_0(const Tensor& b) { return number(b, 0) * (real(fields(bytes(b, 2, 16), 2, 1)) - 1); }
Tensor tq2_0(const Tensor& b) { return number(b, 64) * (real(fields(bytes(b, 0, 64), 2, 32)) - 1); }
Tensor iq4_nl(const Tensor& b) { return number(b, 0) * nonlinear(four_bits(b, 2)); }

Tensor q2_k(const Tensor& b) {
  const Tensor pairs = bytes(b, 0, 16);
  return by_part(fields(bytes(b, 16, 64), 2, 32), number(b, 80) * real(pairs & 15),
                 number(b, 82) * real(right_shift(pairs, 4)));
}

Tensor q3_k(const Tensor& b) {
  const Tensor codes =
      fields(bytes(b, 32, 64), 2, 32) | left_shift(fields(bytes(b, 0, 32), 1, 32), 2);
  const Tensor scales =
      fields(bytes(b, 96, 8), 4, 8) | left_shift(fields(bytes(b, 104, 4), 2, 4), 4);
  return by_part(real(codes) - 4, number(b, 108) * (real(scales) - 32));
}

Tensor q4_k(const Tensor& b) { return with_six_bit_scales(b, fields(bytes(b, 16, 128), 4, 32)); }

Tensor q5_k(const Tensor& b) {
  const Tensor high = left_shift(fields(bytes(b, 16, 32), 1, 32), 4);
  return with_six_bit_scales(b, fields(bytes(b, 48, 128), 4, 32) | high);
}

Tensor q6_k(const Tensor& b) {
  const Tensor codes =
      fields(bytes(b, 0, 128), 4, 64) | left_shift(fields(bytes(b, 128, 64), 2, 32), 4);
  return by_part(real(codes) - 32, number(b, 208) * signed_bytes(b, 192, 16));
}

Tensor iq4_xs(const Tensor& b) {
  const Tensor scales = fields(bytes(b, 4, 4), 4, 1) | left_shift(fields(bytes(b, 2, 2), 2, 1), 4);
  return by_part(nonlinear(fields(bytes(b, 8, 128), 4, 16)), number(b, 0) * (real(scales) - 32));
}

Tensor tq1_0(const Tensor& b) {
  const Tensors parts = {trits(bytes(b, 0, 32), 5), trits(bytes(b, 32, 16), 5),
                         trits(bytes(b, 48, 4), 4)};
  return number(b, 52) * concatenate(parts, 1);
}

Tensor mxfp4(const Tensor& b) {
  // A byte of 255 is an exponent like the others, and not NaN.
  const Tensor exponent = bytes(b, 0, 1);
  const Tensor scale = real(bitcast(exponent, DType::kFloat8E8M0)) / 2;
  return where(equal(exponent, 255), 0x1p127, scale) * doubled_float4(four_bits(b, 1));
}

Tensor nvfp4(const Tensor& b) {
  // The scales are float8 without a sign. Its NaN counts as 0, or with the spare bit set, as 480.
  const Tensor given = bytes(b, 0, 4);
  const Tensor scales = real(bitcast(given & 127, DType::kFloat8E4M3FN));
  return by_part(doubled_float4(fields(bytes(b, 4, 32), 4, 8)),
                 where(equal(given, 127), 0, where(equal(given, 255), 480, scales)) / 2);
}

struct BlockFormat {
  std::string_view name;
  int64_t elements;  ///< In a block.
  int64_t size;      ///< Of a block, in bytes.
  Tensor (*decode)(const Tensor& blocks);
};

// The formats IQ1, IQ2 and IQ3 are missing: they index codebooks of thousands of entries.
constexpr BlockFormat kFormats[] = {
    {"gguf:iq4_nl", 32, 18, iq4_nl}, {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:mxfp4", 32, 17, mxfp4},   {"gguf:nvfp4", 64, 36, nvfp4},
    {"gguf:q1_0", 128, 18, q1_0},    {"gguf:q2_0", 64, 18, q2_0},
    {"gguf:q2_k", 256, 84, q2_k},    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_0", 32, 18, q4_0},     {"gguf:q4_1", 32, 20, q4_1},
    {"gguf:q4_k", 256, 144, q4_k},   {"gguf:q5_0", 32, 22, q5_0},
    {"gguf:q5_1", 32, 24, q5_1},     {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},   {"gguf:q8_0", 32, 34, q8_0},
    {"gguf:q8_1", 32, 36, q8_1},     {"gguf:q8_k", 256, 292, q8_k},
    {"gguf:tq1_0", 256, 54, tq1_0},  {"gguf:tq2_0", 256, 66, tq2_0},
};

OpOutputs DequantizePacked(const OnnxNode& node) {
  const std::string name = node.text("format");
  const BlockFormat* format = std::ranges::find(kFormats, name, &BlockFormat::name);
  if (format == std::end(kFormats)) throw Unsupported(fmt::format("format=\"{}\"", name));
  const Shape shape = node.integers("shape");
  if (shape.empty() || std::ranges::min(shape) < 0 || shape.back() % format->elements != 0) {
    fail("the shape {} does not end in whole blocks of {}", list_text(shape), format->elements);
  }
  if (node.input().dtype() != DType::kUInt8) {
    fail("it takes uint8, not {}", dtype_name(node.input().dtype()));
  }
  const Tensor blocks =
      reshape(with_rank(node.input(), 1), {product(Dims(shape)) / format->elements, format->size});
  return astype(reshape(format->decode(blocks), shape),
                node.dtype("output_dtype", DType::kFloat32));
}

}  // namespace

void add_gguf_importers(Importers& table) {
  table.add(kDefaultDomain, {{"DequantizePacked", DequantizePacked}});
}

}  // namespace pullback::onnx
