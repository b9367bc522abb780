#pragma once

#include "formats/onnx/ops/shared.h"

// What ONNX Runtime's attention ops share. Heads are [batch, heads, length, size].
namespace pullback::onnx::microsoft {

/// The scaled products of queries and keys, in the type that kernels compute in.
Tensor scores_of(const OnnxNode& node, const Tensor& query, const Tensor& key);

/// `x` turned by the rows `positions`, [batch, length], of two tables.
Tensor rotate_at(const Tensor& x, const Tensor& positions, const Tensor& cosines,
                 const Tensor& sines, bool interleaved);

/// Throws `Unsupported` if one of these attributes is set.
void refuse_flags(const OnnxNode& node, std::initializer_list<std::string_view> names);

}  // namespace pullback::onnx::microsoft
