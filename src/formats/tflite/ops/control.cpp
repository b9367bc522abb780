// Calls, branches and loops.
#include "formats/common/dataflow/item.h"
#include "formats/tflite/node.h"
#include "formats/tflite/translator.h"
#include "graph/all_ops.h"

namespace pullback::tflite {
namespace {

using dataflow::Item;
using dataflow::Items;

Items items_of(const LiteNode& node, const Tensors& values) {
  Items items;
  for (const Tensor& value : values) {
    if (node.translator().resource(value) != nullptr) {
      items.push_back({{}, Item::kHandle, value});
    } else {
      items.push_back({value, is_untyped(value) ? Item::kUnknown : Item::kValue});
    }
  }
  return items;
}

Tensors values_of(const LiteNode& node, const Items& items) {
  Tensors values;
  for (const Item& item : items) {
    if (item.kind == Item::kUnknown && !is_untyped(item.value)) {
      values.push_back(formats::unsupported_node(node.module(), "", "", {item.value})[0]);
    } else {
      values.push_back(item.kind == Item::kHandle ? item.variable : item.value);
    }
  }
  return values;
}

Items call(const LiteNode& node, int64_t subgraph, const Tensors& arguments) {
  return items_of(node, node.translator().call(subgraph, arguments));
}

OpOutputs Call(const LiteNode& node) {
  return node.translator().call(node.integer("subgraph"), node.inputs());
}

/// A named op, such as a norm or attention, with a subgraph that spells it out.
OpOutputs Composite(const LiteNode& node) {
  node.ignore({"name", "attributes", "attributes_format", "version"});
  return Call(node);
}

OpOutputs CallOnce(const LiteNode& node) {
  node.translator().initialize(node.integer("subgraph"));
  return Tensors();
}

/// Initialisers are computed while the file is loaded, which must end.
void refuse_in_initializer(const LiteNode& node) {
  if (node.translator().is_initializing()) throw Unsupported("in an initialiser");
}

/// Chooses among `count` subgraphs from `first` on by halving, so that branches nest little.
Items choose(const LiteNode& node, const Shape& subgraphs, const Tensor& index, size_t first,
             size_t count) {
  if (count == 1) return call(node, subgraphs[first], node.inputs(1));
  const size_t middle = first + count / 2;
  return branch(
             node.module(), Item{index < middle}, node.definition().outputs.size(),
             [&] { return choose(node, subgraphs, index, first, count / 2); },
             [&] { return choose(node, subgraphs, index, middle, count - count / 2); })
      .outputs;
}

/// An index that is out of range chooses the last subgraph.
OpOutputs Case(const LiteNode& node) {
  refuse_in_initializer(node);
  const Shape subgraphs = node.integers("branches");
  if (subgraphs.empty()) fail("it has no branches");
  const Tensor index = where(node.indices(0) < 0, subgraphs.size(), node.indices(0));
  return values_of(node, choose(node, subgraphs, index, 0, subgraphs.size()));
}

OpOutputs If(const LiteNode& node) {
  refuse_in_initializer(node);
  const int64_t if_true = node.integer("then");
  const int64_t if_false = node.integer("else");
  const dataflow::Result result = branch(
      node.module(), Item{node.input()}, node.definition().outputs.size(),
      [&] { return call(node, if_true, node.inputs(1)); },
      [&] { return call(node, if_false, node.inputs(1)); });
  return values_of(node, result.outputs);
}

/// The op passes all that its subgraphs use from step to step, weights too. What the body returns
/// unchanged stays outside our loop, where plans can fold and pack it.
OpOutputs While(const LiteNode& node) {
  refuse_in_initializer(node);
  const int64_t condition = node.integer("condition");
  const int64_t step = node.integer("body");
  const SubgraphDef& body = node.translator().subgraph(step);
  const Tensors arguments = node.inputs();
  if (body.inputs.size() != arguments.size() || body.outputs.size() != arguments.size() ||
      node.translator().subgraph(condition).outputs.size() != 1) {
    fail("its body must take and give {} values, and its condition give one", arguments.size());
  }
  std::vector<size_t> changing;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (body.outputs[i] != body.inputs[i]) changing.push_back(i);
  }
  const auto narrow = [&](const Items& all) {
    Items state;
    for (const size_t i : changing) state.push_back(all[i]);
    return state;
  };
  const auto widen = [&](const Items& state) {
    Tensors all = arguments;
    const Tensors values = values_of(node, state);
    for (size_t i = 0; i < changing.size(); ++i) all[changing[i]] = values[i];
    return all;
  };
  const auto head = [&](Items state, bool /*first*/) {
    const Item again = call(node, condition, widen(state))[0];
    state.insert(state.begin(), again);
    return state;
  };
  const auto advance = [&](const Items& state) { return narrow(call(node, step, widen(state))); };
  return widen(loop(node.module(), narrow(items_of(node, arguments)), head, advance).outputs);
}

}  // namespace

void add_control_importers(LiteImporters& table) {
  table.add(
      {
          {"CALL", Call, nullptr, "subgraph"},
          {"CALL_ONCE", CallOnce, nullptr, "subgraph"},
          {"STABLEHLO_COMPOSITE", Composite, nullptr,
           "name subgraph attributes attributes_format version"},
          {"IF", If, &ops::kIf, "then else"},
          {"STABLEHLO_CASE", Case, nullptr, "branches"},
          {"WHILE", While, &ops::kWhile, "condition body"},
          {"STABLEHLO_WHILE", While, &ops::kWhile, "condition body"},
      },
      LiteFamily::kComplex);
}

}  // namespace pullback::tflite
