#include "formats/samediff/node.h"

#include <map>

#include "formats/samediff/samediff.h"

namespace pullback::samediff {
namespace {

std::map<std::string_view, Registered>& registry() {
  static std::map<std::string_view, Registered> importers;
  return importers;
}

template <class T>
T argument(const std::vector<T>& given, size_t i, std::optional<T> otherwise, const char* kind) {
  if (i < given.size()) return given[i];
  if (!otherwise) fail("it needs {} {} arguments, but has {}", i + 1, kind, given.size());
  return *otherwise;
}

}  // namespace

Node::Node(ir::Module& module, const FlatNode& definition, Tensors inputs, std::int8_t dtype)
    : module_(module), definition_(definition), inputs_(std::move(inputs)), dtype_(dtype) {
  if (definition.scalar && inputs_.size() == 1) {
    inputs_.push_back(
        astype(reshape(ir::wrap(definition.scalar->read()), Shape()), input().dtype()));
  }
}

const Tensor& Node::input(size_t i) const {
  if (!has_input(i)) fail("it needs {} inputs, but has {}", i + 1, inputs_.size());
  return inputs_[i];
}

Tensor Node::optional_input(size_t i) const { return has_input(i) ? inputs_[i] : Tensor(); }

Tensor Node::input_like_first(size_t i) const { return astype(input(i), input().dtype()); }

Tensor Node::indices(size_t i) const { return astype(ravel(input(i)), DType::kInt64); }

Shape Node::known(size_t i) const {
  const std::optional<Dims> values = ir::known_ints(input(i));
  if (!values) fail("its input {} is not known before the run", i);
  return values->to_vector();
}

int64_t Node::integer(size_t i, std::optional<int64_t> otherwise) const {
  return argument(definition_.integers, i, otherwise, "integer");
}

Shape Node::integers(size_t first, std::optional<size_t> count) const {
  Shape values;
  while (count ? values.size() < *count : first < definition_.integers.size()) {
    values.push_back(integer(first++));
  }
  return values;
}

double Node::real(size_t i, std::optional<double> otherwise) const {
  return argument(definition_.reals, i, otherwise, "real");
}

bool Node::flag(size_t i, bool otherwise) const {
  return i < definition_.flags.size() ? definition_.flags[i] != 0 : otherwise;
}

double Node::property(std::string_view name, std::optional<double> otherwise) const {
  const Property* found = definition_.property(name);
  if (found != nullptr && !found->numbers.empty()) return found->numbers[0];
  if (!otherwise) fail("the file does not hold its {}", name);
  return *otherwise;
}

Tensor Node::indices_or_integers(size_t i, size_t first) const {
  return has_input(i) ? indices(i) : literal(Tensor::from(integers(first)));
}

Tensor Node::index_or_integer(size_t i, size_t argument) const {
  return has_input(i) ? reshape(indices(i), Shape()) : literal(integer(argument));
}

int64_t Node::axis(size_t i, size_t argument, std::optional<int64_t> otherwise) const {
  if (!has_input(i)) return integer(argument, otherwise);
  const Shape axes = known(i);
  if (axes.size() != 1) fail("its input {} holds {} axes, not one", i, axes.size());
  return axes[0];
}

Operand Node::input_or_real(size_t i, size_t argument, std::optional<double> otherwise) const {
  return has_input(i) ? Operand(input_like_first(i)) : Operand(real(argument, otherwise));
}

double Node::parameter(double otherwise) const {
  return definition_.scalar ? definition_.scalar->read().item() : real(0, otherwise);
}

Tensor Node::literal(const Tensor& data) const { return ir::wrap(ir::import_value(module_, data)); }

Tensor Node::literal(int64_t number) const { return literal(scalar(number, DType::kInt64)); }

Importers::Importers(std::initializer_list<Importer> importers, Types types) {
  for (const Importer& importer : importers) registry()[importer.name] = {importer, types};
}

const Registered* find_importer(std::string_view op) {
  const auto found = registry().find(op);
  return found == registry().end() ? nullptr : &found->second;
}

std::vector<ForeignOp> importable_ops() {
  std::vector<ForeignOp> ops;
  for (const auto& [name, entry] : registry()) ops.push_back({name, entry.importer.op});
  return ops;
}

}  // namespace pullback::samediff
