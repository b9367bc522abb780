// Weights of a few bits, with a scale and a zero point for each block of them.
#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "ops/internal.h"
#include "pullback/ops/quantize.h"

namespace pullback::onnx {
namespace {

int64_t bits_of(const OnnxNode& node) {
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) throw Unsupported(fmt::format("bits={}", bits));
  return bits;
}

/// The numbers of `bits` bits that the bytes along the last axis hold, lowest first.
Tensor unpacked(const Tensor& bytes, int64_t bits) {
  const Tensor shifts = astype(arange(0, 8, bits), DType::kUInt8);
  return merge_from(right_shift(expand_dims(bytes, -1), shifts) & ((1 << bits) - 1), -2);
}

Tensor middle_of(int64_t bits) { return scalar(1 << (bits - 1), DType::kUInt8); }

/// The zero point of each of `scales`, from `given`, which is packed if it holds bytes. Without
/// any, it is the middle of the range.
Tensor zero_points(const Tensor& given, const Tensor& scales, int64_t bits) {
  if (!given.defined()) return broadcast_to(middle_of(bits), shape_of(scales));
  if (given.dtype() != DType::kUInt8) return given;
  return slice(unpacked(given, bits), 0, size_of(scales, -1), -1);
}

/// The weight of MatMulNBits, as [N, K].
Tensor dequantized_weight(const OnnxNode& node) {
  const int64_t bits = bits_of(node);
  const int64_t block = node.count("block_size");
  const int64_t depth = node.count("K");
  const int64_t width = node.count("N");
  const Tensor given_zeros = node.optional_input(3);
  const Tensor groups = node.optional_input(4);
  const Tensor given_scales = node.input(2);
  const bool allows_int8 = node.integer("accuracy_level", 0) == 4;
  // An empty weight stands for a projection that is left out.
  if (node.input(1).size() == 0)
    return zeros(node.literal(joined({width, depth})), given_scales.dtype());

  const Tensor scales = reshape(given_scales, {width, divide_up(depth, block)});
  const Tensor centers = zero_points(
      given_zeros.defined() ? reshape(given_zeros, {width, -1}) : Tensor(), scales, bits);
  const Tensor bytes = allows_int8 ? ops::kAllowsInt8({node.input(1)}) : node.input(1);
  const Tensor blocks = reshape(unpacked(bytes, bits), {width, scales.dim(1), block});
  const auto rows = [&](const Tensor& x) { return slice(merge_from(x, 1), 0, depth, 1); };
  if (!groups.defined()) {
    // A plan would spread a lone zero point anew in each run, and so could not pack the weight.
    const Tensor zero = given_zeros.defined() ? expand_dims(centers, 2) : middle_of(bits);
    return rows(dequantize(blocks, expand_dims(scales, 2), zero));
  }
  // With g_idx, each feature names the block whose scale and zero point it has.
  const Tensor chosen = slice(ops::checked(groups, groups >= 0, "g_idx is negative"), 0, depth, 0);
  return dequantize(rows(blocks), take(scales, chosen, 1), take(centers, chosen, 1));
}

OpOutputs MatMulNBits(const OnnxNode& node) {
  if (node.flag("weight_prepacked")) throw Unsupported("weight_prepacked");
  return plus(matmul(node.input(), transpose(dequantized_weight(node))), node.optional_input(5));
}

/// A lookup in a quantised table, which dequantises only what it finds.
struct Lookup {
  int64_t gather_axis;
  int64_t quantize_axis;
  int64_t block;  ///< 0 for a whole axis.
  int64_t bits;   ///< Of the numbers in a table of bytes.

  /// Takes the table, the indices, the scales, and the zero points if there are any.
  Tensor operator()(const Tensors& in) const {
    const Tensor& table = in[0];
    const int64_t rank = table.rank();
    const auto gathered = static_cast<int64_t>(normalize_axis(gather_axis, rank));
    const auto quantized = static_cast<int64_t>(normalize_axis(quantize_axis, rank));
    const bool is_bytes = table.dtype() == DType::kUInt8;
    if (is_bytes && bits < 8 && (quantized != rank - 1 || gathered == quantized))
      throw Unsupported("packed bytes whose quantize_axis is not the last, or is the gather_axis");

    const Tensor length = size_of(table, quantized) * (is_bytes ? 8 / bits : 1);
    const Tensor span = block != 0 ? scalar(block, DType::kInt64) : length;
    const Tensor scales =
        ops::checked(with_rank(in[2], rank),
                     equal(size_of(in[2], quantized), floor_divide(length + span - 1, span)),
                     "it needs one scale for each block");
    const Tensor count = size_of(table, gathered);
    const Tensor given = astype(in[1], DType::kInt64);
    const Tensor is_inside = (given >= -count) & (given < count);
    const Tensor indices = ops::wrap_index(where(is_inside, given, 0), count);

    // The entry of a scale or a zero point for each number that is found.
    const auto spread = [&](const Tensor& parameter) {
      if (gathered == quantized) return take(parameter, floor_divide(indices, span), gathered);
      const Tensor is_shared = equal(size_of(parameter, gathered), 1);
      const Tensor blocks = take(parameter, where(is_shared, 0, indices), gathered);
      return take(blocks, floor_divide(arange(0, length), span),
                  quantized < gathered ? quantized : quantized - rank);
    };
    Tensor found = take(table, indices, gathered);
    Tensor centers = in.size() > 3 ? in[3] : Tensor();
    if (is_bytes) {
      found = unpacked(found, bits);
      centers = zero_points(centers, scales, bits);
    }
    const Tensor y =
        dequantize(found, spread(scales), centers.defined() ? spread(centers) : centers);
    // Unlike Gather, it gives zeros for an index that is out of range.
    return where(with_trailing_axes(is_inside, rank - 1 - gathered), y, 0);
  }
};

OpOutputs GatherBlockQuantized(const OnnxNode& node) {
  node.ignore("bits");
  const Lookup lookup{node.integer("gather_axis", 0), node.integer("quantize_axis", 1),
                      node.count("block_size", 128, 0),
                      node.input().dtype() == DType::kUInt8 ? bits_of(node) : 0};
  Tensors operands = {node.input(0), node.input(1), node.input(2)};
  if (node.has_input(3)) operands.push_back(node.input(3));
  return ops::once_ranked(operands, operands[2].dtype(), lookup);
}

}  // namespace

void add_microsoft_block_quantized_importers(Importers& table) {
  table.add(kMicrosoftDomain, {
                                  {"GatherBlockQuantized", GatherBlockQuantized},
                                  {"MatMulNBits", MatMulNBits},
                              });
}

}  // namespace pullback::onnx
