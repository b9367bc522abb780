#include "formats/tensorflow/node.h"

#include <algorithm>
#include <cctype>

#include "formats/tensorflow/translator.h"
#include "graph/all_ops.h"
#include "pullback/grad.h"
#include "tensor/budget.h"

namespace pullback::tensorflow {
namespace {

template <class T>
T single(const std::vector<T>& values, std::string_view name, std::optional<T> otherwise) {
  if (values.size() == 1) return values[0];
  if (!values.empty()) fail("its attribute \"{}\" is a list", name);
  if (!otherwise) fail("it lacks the attribute \"{}\"", name);
  return *otherwise;
}

/// Names with a capital give the types or the number of the inputs, which the inputs tell too.
/// Those with an underscore are notes of TensorFlow's own tools.
bool never_matters(std::string_view name) {
  constexpr std::string_view kHints[] = {"use_locking", "use_cudnn_on_gpu", "validate_indices",
                                         "grad_a",      "grad_b",           "grad_x",
                                         "grad_y"};
  return name.empty() || name[0] == '_' || std::isupper(static_cast<unsigned char>(name[0])) != 0 ||
         std::ranges::find(kHints, name) != std::end(kHints);
}

}  // namespace

TfNode::TfNode(ir::Module& module, TfTranslator* translator, const NodeDef& definition,
               Items inputs)
    : ForeignNode(module),
      translator_(translator),
      definition_(definition),
      inputs_(std::move(inputs)) {
  for (const auto& entry : definition.attributes) {
    if (!never_matters(entry.first)) track(entry.first);
  }
}

TfTranslator& TfNode::translator() const {
  if (translator_ == nullptr) throw Unsupported("outside a TensorFlow file");
  return *translator_;
}

Tensor TfNode::literal(double number, DType dtype) const {
  return ir::literal(module(), Array::scalar(number, dtype));
}

const Item& TfNode::item(size_t i) const {
  if (i >= inputs_.size()) fail("it has only {} inputs", inputs_.size());
  return inputs_[i];
}

Items TfNode::items(size_t first) const {
  Items items;
  for (size_t i = first; i < inputs_.size(); ++i) {
    const Item& given = inputs_[i];
    items.push_back(given.kind == Item::kReference ? forward(module(), given) : given);
  }
  return items;
}

Tensor TfNode::input(size_t i) const {
  if (item(i).kind == Item::kHandle) fail("input {} is a variable's handle, not a value", i);
  return item(i).value;
}

Tensor TfNode::input(size_t i, size_t rank) const {
  require_within(Limit::kRank, static_cast<int64_t>(rank));
  Tensor x = input(i);
  if (!x.has_rank()) return ops::ensure_shape(x, Dims(rank, kUnknown));
  if (x.rank() != static_cast<int64_t>(rank)) {
    fail("input {} must have {} axes, but is {}", i, rank, to_string(ir::type_of(x)));
  }
  return x;
}

Tensors TfNode::inputs(size_t first, size_t last) const {
  Tensors values;
  for (size_t i = first; i < std::min(last, inputs_.size()); ++i) values.push_back(input(i));
  if (values.empty()) fail("it has only {} inputs", inputs_.size());
  return values;
}

Tensor TfNode::indices(size_t i) const {
  if (!is_integer(input(i).dtype())) {
    fail("input {} must hold integers, but is {}", i, to_string(ir::type_of(input(i))));
  }
  return astype(input(i), DType::kInt64);
}

Shape TfNode::known_integers(size_t i) const {
  const std::optional<Dims> known = ir::known_ints(input(i));
  if (!known) throw Unsupported(fmt::format("input {} computed during the run", i));
  return known->to_vector();
}

int64_t TfNode::known_integer(size_t i) const {
  const Shape known = known_integers(i);
  if (known.size() != 1) fail("input {} must be one integer, not {}", i, known.size());
  return known[0];
}

int64_t TfNode::axis_count(size_t i) const {
  const int64_t count = input(i, 1).dim(0);
  if (count == kUnknown) {
    throw Unsupported(fmt::format("input {} with a length that is not known before the run", i));
  }
  require_within(Limit::kRank, count);
  return count;
}

Tensor TfNode::variable(size_t i) const {
  if (!item(i).is_variable()) fail("input {} is not a variable", i);
  return item(i).variable;
}

bool TfNode::has(std::string_view name) const {
  return std::ranges::any_of(definition_.attributes,
                             [&](const auto& entry) { return entry.first == name; });
}

void TfNode::require(std::string_view name) const {
  if (!has(name)) fail("it lacks the attribute \"{}\"", name);
}

Shape TfNode::integers(std::string_view name) const { return list(name, &AttrValue::integers); }

int64_t TfNode::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  return single(integers(name), name, otherwise);
}

int64_t TfNode::output_count(std::string_view name) const {
  constexpr int64_t kMost = 1 << 16;
  const int64_t count = integer(name);
  if (count < 0 || count > kMost) fail("it cannot have {} outputs", count);
  return count;
}

bool TfNode::flag(std::string_view name, bool otherwise) const {
  return integer(name, otherwise ? 1 : 0) != 0;
}

double TfNode::number(std::string_view name, std::optional<double> otherwise) const {
  return single<float>(list(name, &AttrValue::floats), name, otherwise);
}

std::string_view TfNode::text(std::string_view name, std::string_view otherwise) const {
  return single<std::string_view>(list(name, &AttrValue::strings), name, otherwise);
}

DType TfNode::dtype(std::string_view name, std::optional<DType> otherwise) const {
  if (otherwise && !has(name)) return *otherwise;
  return to_dtype(single<int64_t>(list(name, &AttrValue::data_types), name, {}));
}

std::optional<Dims> TfNode::shape(std::string_view name) const {
  const std::vector<protobuf::Message> shapes = list(name, &AttrValue::shapes);
  return shapes.empty() ? std::nullopt : read_shape(single<protobuf::Message>(shapes, name, {}));
}

Tensor TfNode::shape_operand(std::string_view name, const Dims& before) const {
  const std::optional<Dims> given = shape(name);
  return given ? Tensor::from(join(before, *given).to_vector()) : Tensor();
}

size_t TfNode::choice(std::string_view name,
                      std::initializer_list<std::string_view> options) const {
  return position_of(name, text(name, *options.begin()), options);
}

TfOutputs::TfOutputs(const Tensors& all) {
  for (const Tensor& value : all) outputs.push_back({value});
}

Tensor along_leading_axes(const Tensor& x, const Tensor& like) {
  if (!x.has_rank() || !like.has_rank()) return expand_dims(x, arange(rank_of(x), rank_of(like)));
  return x.rank() >= like.rank() ? x : expand_dims(x, arange(x.rank(), like.rank()));
}

Tensor unless_negative(const Tensor& x, const Tensor& integers, const std::string& message) {
  const std::optional<Dims> known = ir::known_ints(integers);
  if (known && std::ranges::all_of(*known, [](int64_t i) { return i >= 0; })) return x;
  return checked(x, integers >= 0, message);
}

Tensor from_the_start(const Tensor& indices) {
  return unless_negative(indices, indices, "an index is negative");
}

void refuse_ignoring_bad_indices(const TfNode& node) {
  static_cast<void>(node.choice("bad_indices_policy", {"", "DEFAULT", "ERROR"}));
}

const ir::Value* behind_identities(const Tensor& x) {
  const ir::Value* value = ir::value_of(x);
  while (value->node->is(ops::kIdentity)) value = value->node->inputs[0];
  return value;
}

const Array* constant_behind(const Tensor& x) {
  const ir::Slot* slot = ir::slot_of(behind_identities(x));
  return slot == nullptr || slot->variable ? nullptr : &slot->value;
}

bool names_complex_type(const NodeDef& node) {
  return std::ranges::any_of(node.attributes, [&](const auto& entry) {
    // Only the names of types have a capital, and other attributes may be costly to read.
    return entry.first.find('T') != entry.first.npos &&
           std::ranges::any_of(node.attribute(entry.first).data_types, is_complex);
  });
}

Tensor with_gradient_of(const Tensor& value, const Tensor& source) {
  return stop_gradient(value) + (source - stop_gradient(source));
}

}  // namespace pullback::tensorflow
