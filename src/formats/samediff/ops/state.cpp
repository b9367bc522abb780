// Ops that pass values on or have effects: assignments, tensor arrays and random draws.
#include "pullback/state.h"

#include "formats/samediff/node.h"
#include "graph/all_ops.h"
#include "graph/module.h"
#include "ops/internal.h"
#include "ops/list.h"
#include "ops/shapes.h"
#include "pullback/grad.h"
#include "pullback/ops/random.h"

namespace pullback::samediff {
namespace {

using namespace ops;

OpOutputs Identity(const SdNode& node) { return node.input(); }
OpOutputs Identities(const SdNode& node) { return node.inputs(); }

OpOutputs NoOp(const SdNode& node) {
  return node.has_input(0) ? node.input() : ir::token(node.module());
}

OpOutputs Assert(const SdNode& node) {
  return assert_all(astype(node.input(), DType::kBool), "the assertion does not hold");
}

/// Only a variable is changed. With one input, this is a copy.
OpOutputs Assign(const SdNode& node) {
  const Tensor& target = node.input();
  if (!node.has_input(1)) return target;
  if (node.input(1).kind() != Kind::kArray) return node.input(1);
  const ir::Slot* slot = ir::slot_of(ir::value_of(target));
  if (slot != nullptr && slot->variable) return assign(target, node.input(1));
  return broadcast_to(node.input_like_first(1), shape_of(target));
}

/// The handle and the flow are both the list. The file does not say whether it may grow.
OpOutputs NewArray(const SdNode& node) {
  const Tensor size = node.has_input(0) ? as_scalar(node.indices(0)) : node.literal(0);
  const Tensor list = list_new(size, node.dtype_argument(0));
  return {list, list};
}

/// The flow, if there is one, or else the handle.
Tensor array_of(const SdNode& node) {
  node.ignore(kIntegers, 0);  // The dtype of the elements.
  const Tensor& handle = node.input();
  return node.inputs().back().kind() == Kind::kList ? node.inputs().back() : handle;
}

/// The indices of a gather or scatter, where -1 alone stands for `count` of them.
Tensor indices_of(const SdNode& node, const Tensor& count) {
  return ir::known_ints(node.input(1)) == Dims{-1} ? arange(0, count) : node.indices(1);
}

OpOutputs ArraySize(const SdNode& node) { return astype(list_size(array_of(node)), node.dtype()); }
OpOutputs ArrayConcat(const SdNode& node) { return list_concatenate(array_of(node)).values; }

OpOutputs ArrayRead(const SdNode& node) {
  const Tensor list = array_of(node);
  return list_read(list, wrap_index(as_scalar(node.indices(1)), list_size(list)));
}

OpOutputs ArrayGather(const SdNode& node) {
  const Tensor list = array_of(node);
  return list_read(list, indices_of(node, list_size(list)));
}

Tensor written(const Tensor& list, const Tensor& indices, const Tensor& values) {
  return list_write(list, indices, astype(values, list.dtype()));
}

OpOutputs ArrayWrite(const SdNode& node) {
  return written(array_of(node), as_scalar(node.indices(1)), node.input(2));
}

OpOutputs ArrayScatter(const SdNode& node) {
  return written(array_of(node), indices_of(node, size_of(node.input(2), 0)), node.input(2));
}

OpOutputs ArraySplit(const SdNode& node) {
  node.ignore(kIntegers, 0);  // The dtype of the elements.
  return list_split(node.input(1), node.indices(2));
}
OpOutputs ArrayRemove(const SdNode& node) {
  return list_erase(node.input(), as_scalar(node.indices(1)));
}

random::Generator generator(const SdNode& node) {
  node.ignore(kIntegers, 0);  // A seed for ND4J's generator; the session's seed takes its place.
  return random::Generator(ir::wrap(node.module().shared_from_this()));
}

/// The shape of a draw is an input, or else a property.
Tensor shape_of_draw(const SdNode& node) {
  node.ignore_from(kIntegers);  // They repeat it.
  if (node.definition().family == OpFamily::kCustom) return node.indices(0);
  if (node.has_input(0)) return shape_of(node.input());
  const Property* shape = node.definition().property("shape");
  const Tensor lengths = Tensor::from(shape != nullptr ? shape->numbers : std::vector<double>());
  return node.literal(astype(lengths, DType::kInt64));
}

/// Some draws are declared as doubles, whatever their type is.
DType dtype_of_draw(const SdNode& node) {
  const Property* type = node.definition().property("dataType");
  const bool is_single = type != nullptr && type->texts == FlatStrings{"FLOAT"};
  return is_single && !node.has_input(0) ? DType::kFloat32 : node.dtype();
}

template <Tensor (*kDraw)(const random::Generator&, const Ints&, const Operand&, const Operand&,
                          DType)>
OpOutputs Draw(const SdNode& node) {
  return kDraw(generator(node), shape_of_draw(node), node.real(0, 0), node.real(1, 1),
               dtype_of_draw(node));
}

OpOutputs Bernoulli(const SdNode& node) {
  return random::bernoulli(generator(node), shape_of_draw(node), node.real(0), dtype_of_draw(node));
}

OpOutputs Binomial(const SdNode& node) {
  return random::binomial(generator(node), shape_of_draw(node), node.real(0), node.real(1),
                          dtype_of_draw(node));
}

OpOutputs Exponential(const SdNode& node) {
  return random::exponential(generator(node), shape_of_draw(node), 1 / node.real(0), node.dtype());
}

/// The argument is the share that is kept, and what is kept is not scaled.
OpOutputs Dropout(const SdNode& node) {
  if (node.definition().family == OpFamily::kCustom && (node.has_input(1) || node.flag(0))) {
    fail("it has a shape for its noise, or is inverted");
  }
  const Tensor kept = random::bernoulli(generator(node), shape_of(node.input()), node.real(0));
  return where(kept, node.input(), 0);
}

OpOutputs InvertedDropout(const SdNode& node) {
  return random::dropout(generator(node), node.input(), 1 - node.real(0));
}

OpOutputs Crop(const SdNode& node) {
  return random::crop(generator(node), node.input(), node.indices(1));
}

}  // namespace

void add_state_importers(Importers& table) {
  table.add(
      {
          {"identity", Identity, &ops::kIdentity},
          {"old_identity", Identity, &ops::kIdentity},
          {"constant", Identity, &ops::kStored},
          {"identity_n", Identities},
          {"stop_gradient", Unary<stop_gradient>, &ops::kStopGradient},
          {"noop", NoOp, &ops::kNoOp},
          {"Assert", Assert, &ops::kCheck},
          {"assign", Assign, &ops::kAssign},
          {"old_assign", Assign, &ops::kAssign},
          {"create_list", NewArray, &ops::kListNew},
          {"tensorarrayv3", NewArray, &ops::kListNew},
          {"size_list", ArraySize, &ops::kListSize},
          {"tensorarraysizev3", ArraySize, &ops::kListSize},
          {"read_list", ArrayRead, &ops::kListRead},
          {"tensorarrayreadv3", ArrayRead, &ops::kListRead},
          {"gather_list", ArrayGather},
          {"tensorarraygatherv3", ArrayGather},
          {"stack_list", ArrayConcat},
          {"tensorarrayconcatv3", ArrayConcat},
          {"write_list", ArrayWrite, &ops::kListWrite},
          {"tensorarraywritev3", ArrayWrite, &ops::kListWrite},
          {"scatter_list", ArrayScatter},
          {"tensorarrayscatterv3", ArrayScatter},
          {"split_list", ArraySplit},
          {"tensorarraysplitv3", ArraySplit},
          {"delete_list", ArrayRemove},
      },
      ResultTypes::kInferred);

  table.add(
      {
          {"distribution_uniform", Draw<random::uniform>},
          {"distribution_gaussian", Draw<random::normal>},
          {"distribution_lognormal", Draw<random::lognormal>},
          {"distribution_truncated", Draw<random::truncated_normal>},
          {"distribution_bernoulli", Bernoulli},
          {"distribution_binomial", Binomial},
          {"random_normal", Draw<random::normal>},
          {"random_bernoulli", Bernoulli},
          {"random_exponential", Exponential},
          {"dropout", Dropout},
          {"dropout_inverted", InvertedDropout},
          {"random_crop", Crop},
      },
      ResultTypes::kInferred);
}

}  // namespace pullback::samediff
