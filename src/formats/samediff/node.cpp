#include "formats/samediff/node.h"

namespace pullback::samediff {
namespace {

template <class T>
T argument(const std::vector<T>& given, size_t i, std::optional<T> otherwise, const char* kind) {
  if (i < given.size()) return given[i];
  if (!otherwise) fail("it needs {} {} arguments, but has {}", i + 1, kind, given.size());
  return *otherwise;
}

}  // namespace

SdNode::SdNode(ir::Module& module, const FlatNode& definition, Tensors inputs, std::int8_t dtype)
    : ForeignNode(module), definition_(definition), inputs_(std::move(inputs)), dtype_(dtype) {
  for (size_t i = 0; i < definition.integers.size(); ++i) track(kIntegers, i);
  // A scalar op repeats its operand as the first real argument.
  for (size_t i = definition.scalar ? 1 : 0; i < definition.reals.size(); ++i) track(kReals, i);
  // ND4J's own importers give most ops a false "inPlace", so only a flag that is set counts.
  for (size_t i = 0; i < definition.flags.size(); ++i) {
    if (definition.flags[i] != 0) track(kFlags, i);
  }
  for (size_t i = 0; i < definition.strings.size(); ++i) track("string argument", i);
  if (!definition.dimensions.empty()) track("dimensions");
  if (definition.scalar && inputs_.size() == 1) {
    inputs_.push_back(
        astype(reshape(ir::wrap(definition.scalar->read()), Shape()), input().dtype()));
  }
}

DType SdNode::dtype_argument(size_t i) const {
  ignore(kIntegers, i);
  return dtype();
}

const Tensor& SdNode::input(size_t i) const {
  if (!has_input(i)) fail("it needs {} inputs, but has {}", i + 1, inputs_.size());
  return inputs_[i];
}

Tensor SdNode::optional_input(size_t i) const { return has_input(i) ? inputs_[i] : Tensor(); }

Tensor SdNode::input_like_first(size_t i) const { return astype(input(i), input().dtype()); }

Tensor SdNode::indices(size_t i) const { return astype(ravel(input(i)), DType::kInt64); }

Shape SdNode::known(size_t i) const {
  const std::optional<Dims> values = ir::known_ints(input(i));
  if (!values) fail("its input {} is not known before the run", i);
  return values->to_vector();
}

int64_t SdNode::integer(size_t i, std::optional<int64_t> otherwise) const {
  ignore(kIntegers, i);
  return argument(definition_.integers, i, otherwise, "integer");
}

Shape SdNode::integers(size_t first, std::optional<size_t> count) const {
  Shape values;
  while (count ? values.size() < *count : first < definition_.integers.size()) {
    values.push_back(integer(first++));
  }
  return values;
}

double SdNode::real(size_t i, std::optional<double> otherwise) const {
  ignore(kReals, i);
  return argument(definition_.reals, i, otherwise, "real");
}

bool SdNode::flag(size_t i, bool otherwise) const {
  ignore(kFlags, i);
  return i < definition_.flags.size() ? definition_.flags[i] != 0 : otherwise;
}

double SdNode::property(std::string_view name, std::optional<double> otherwise) const {
  const Property* found = definition_.property(name);
  if (found != nullptr && !found->numbers.empty()) return found->numbers[0];
  if (!otherwise) fail("the file does not hold its {}", name);
  return *otherwise;
}

Tensor SdNode::indices_or_integers(size_t i, size_t first) const {
  ignore_from(kIntegers, first);
  return has_input(i) ? indices(i) : literal(Tensor::from(integers(first)));
}

Tensor SdNode::index_or_integer(size_t i, size_t argument) const {
  ignore(kIntegers, argument);
  return has_input(i) ? reshape(indices(i), Shape()) : literal(integer(argument));
}

int64_t SdNode::axis(size_t i, size_t argument, std::optional<int64_t> otherwise) const {
  ignore(kIntegers, argument);
  if (!has_input(i)) return integer(argument, otherwise);
  const Shape axes = known(i);
  if (axes.size() != 1) fail("its input {} holds {} axes, not one", i, axes.size());
  return axes[0];
}

Operand SdNode::input_or_real(size_t i, size_t argument, std::optional<double> otherwise) const {
  ignore(kReals, argument);
  return has_input(i) ? Operand(input_like_first(i)) : Operand(real(argument, otherwise));
}

double SdNode::parameter(double otherwise) const {
  return definition_.scalar ? definition_.scalar->read().item() : real(0, otherwise);
}

}  // namespace pullback::samediff
