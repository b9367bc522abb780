#pragma once

#include <memory>

#include "graph/ir.h"
#include "pullback/tensor.h"

// Passage between the public handles and what they hold.
namespace pullback {

class Axes;
class Graph;
class Session;

namespace random {
class Generator;
}

namespace runtime {
class Runner;
}

namespace ir {

/// Wraps data.
Tensor wrap(Datum datum);
/// Wraps a value, and keeps it and its graph alive.
Tensor wrap(const Value* value);
Tensors wrap(const Values& values);
Tensors outputs_of(const Node& node);
Graph wrap(std::shared_ptr<Module> module);

/// The value that a tensor stands for, or null if it holds data.
const Value* value_of(const Tensor& tensor);
/// The data of a tensor. Fails for a graph value.
const Datum& datum_of(const Tensor& tensor);
/// The data of a tensor that must be an array.
const Array& array_of(const Tensor& tensor);
Type type_of(const Tensor& tensor);
/// The graph of a value, or null for data.
Module* module_of(const Tensor& tensor);
const std::shared_ptr<Module>& module_of(const Graph& graph);
runtime::Runner& runner_of(const Session& session);

/// The elements of a small integer or bool tensor, if all are known before the run. A feed can
/// override them, so use this only where an operand cannot serve.
std::optional<Dims> known_ints(const Tensor& tensor);

/// The operands as tensors of one dtype: that of the tensors among them, or else the widest kind
/// among the numbers. Fails for a number that the dtype cannot hold.
Tensors unify(std::initializer_list<Operand> operands);
/// A number as `dtype`; a tensor as it is.
Tensor as_tensor(const Operand& operand, DType dtype);

}  // namespace ir

namespace detail {

struct Access {
  static Tensor make(std::shared_ptr<const TensorState> state);
  static Graph make(std::shared_ptr<ir::Module> module);
  static const TensorState& state(const Tensor& tensor);
  static const std::shared_ptr<ir::Module>& module(const Graph& graph);
  static runtime::Runner& runner(const Session& session);
  static const Tensor& tensor(const Operand& operand) { return operand.tensor_; }
  static const auto& number(const Operand& operand) { return operand.number_; }
  static double rounded_number(const Operand& operand) {
    return std::visit([](auto number) { return static_cast<double>(number); }, operand.number_);
  }
  static DType natural_dtype(const Operand& operand) { return operand.natural_; }
  static const std::optional<Ints>& listed(const Axes& axes);
  static Tensor next_key(const random::Generator& generator, const Tensors& parameters);
};

}  // namespace detail
}  // namespace pullback
