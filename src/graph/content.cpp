#include "graph/content.h"

#include <algorithm>

#include "graph/all_ops.h"
#include "graph/kernel.h"
#include "pullback/error.h"

namespace pullback::ir {
namespace {

bool fully_known(const Value* value) {
  return value->content && !value->content->contains(kUnknownEntry);
}

/// The content in the value's shape, as int64 so that unknown entries survive being moved.
Array partial_array(const Value& value) {
  const Dims& shape = *value.type.shape;
  const Dims entries = value.content.value_or(Dims(product(shape), kUnknownEntry));
  return Array::from(entries.data(), DType::kInt64, shape);
}

/// How many of a data-moving op's first operands are data; the rest say where it goes.
size_t data_operands(const Node& node) {
  return node.is(ops::kConcatenate) ? node.inputs.size() : 1;
}

void evaluate_content(Node& node) {
  const bool exact = std::ranges::all_of(node.inputs, fully_known);
  if (!exact && !node.op->has(kMovesData)) return;
  std::vector<Datum> inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& input = *node.inputs[i];
    const bool is_data = !exact && i < data_operands(node);
    if (is_data ? !tracks_content(input.type) : !fully_known(&input)) return;
    inputs.emplace_back(is_data ? partial_array(input) : content_array(input));
  }
  try {
    const std::vector<Datum> outputs = evaluate(*node.op, node.attributes, std::move(inputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      node.outputs[i].content = std::get<Array>(outputs[i]).to_ints();
    }
  } catch (const Error&) {
    // The node may never run. If it does, it fails then.
  }
}

/// Shapes pass between int32 and int64 all the time, and need not be wholly known to do so.
bool keeps_partial_content(const Node& node) {
  if (!node.is(ops::kAstype) || !node.inputs[0]->content || fully_known(node.inputs[0]))
    return false;
  const DType dtype = node.output()->type.dtype;
  return (dtype == DType::kInt32 || dtype == DType::kInt64) &&
         std::ranges::all_of(*node.inputs[0]->content, [](int64_t entry) {
           return entry == kUnknownEntry || (entry >= INT32_MIN && entry <= INT32_MAX);
         });
}

}  // namespace

bool tracks_content(const Type& type) {
  return (is_integer(type.dtype) || type.dtype == DType::kBool) && type.is_static() &&
         product(*type.shape) <= kLargestContent;
}

Array content_array(const Value& value) {
  const Array wide = partial_array(value);
  return value.type.dtype == DType::kInt64 ? wide : clone(wide, value.type.dtype);
}

void infer_content(Node& node) {
  for (const Value& output : node.outputs) {
    if (!tracks_content(output.type)) return;
  }
  std::optional<Dims>& content = node.outputs[0].content;
  if (const Array* array = literal_of(node.output())) {
    content = array->to_ints();
  } else if (node.is(ops::kShapeOf)) {
    content = node.inputs[0]->type.shape;
    std::ranges::replace(*content, kUnknown, kUnknownEntry);
  } else if (keeps_partial_content(node)) {
    content = node.inputs[0]->content;
  } else if (!node.op->has(kEffect | kUnique | kStructural)) {
    evaluate_content(node);
  }
}

}  // namespace pullback::ir
