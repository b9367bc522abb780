#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "pullback/tensor.h"

namespace pullback {

/// The type of one result of a `CustomOp`.
struct ResultType {
  DType dtype;
  /// Numbers, or a tensor such as `shape_of(input)`.
  Ints shape;
};

struct OpDefinition {
  /// What errors call the op.
  std::string name;
  /// Computes the results from copies of the inputs. Equal inputs must give equal results. It is
  /// called on the thread of a run, and so perhaps on several at once.
  std::function<Tensors(const Tensors& inputs)> kernel;
  /// The types of the results. By default there is one, like the first input.
  std::function<std::vector<ResultType>(const Tensors& inputs)> types = {};
  /// A cotangent for each input, or an undefined tensor for zero. It may use only its arguments and
  /// data, but any op, this one too. Without it, a gradient through the op is an error.
  std::function<Tensors(const Tensors& cotangents, const Tensors& results, const Tensors& inputs)>
      gradient = {};
};

/// An op of the user's own. Like any other, it computes at once on data and otherwise adds a node.
class CustomOp {
 public:
  explicit CustomOp(OpDefinition definition);

  Tensors operator()(const Tensors& inputs) const;

 private:
  std::shared_ptr<const OpDefinition> definition_;
};

}  // namespace pullback
