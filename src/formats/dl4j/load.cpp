// Translates an archive's network, with its normaliser around it.
#include <set>

#include "formats/dl4j/archive.h"
#include "formats/formats.h"
#include "ops/internal.h"
#include "ops/shapes.h"

namespace pullback::dl4j {
namespace {

class Dl4jTranslator {
 public:
  Dl4jTranslator(const Dl4jArchive& file, ir::Module& module, DType dtype)
      : file_(file), module_(module), values_{module, dtype} {
    for (const auto& entry : file.shapes().of_values) reserved_.insert(entry.first);
    for (const auto& entry : file.normalizer().outputs) {
      if (!entry.second.changes_nothing()) scaled_outputs_.insert(network().outputs()[entry.first]);
    }
  }

  void add_parameters(const CoefficientFile& coefficients) {
    for (const PlacedParameter& parameter : file_.layout()) {
      const auto slot = std::make_shared<ir::Slot>();
      slot->key = parameter.name;
      slot->variable = true;
      slot->trainable = parameter.role == ParameterSpec::kLearned;
      const Tensor value = values_.parameters[parameter.name] =
          ir::stored(module_, slot, {values_.dtype, parameter.shape},
                     parameter.read(coefficients.elements(), values_.dtype));
      std::string name = parameter.name;
      while (reserved_.contains(name) || module_.find(name) != nullptr) name += '_';
      module_.bind(name, ir::value_of(value));
    }
  }

  void add_network() {
    for (size_t i = 0; i < network().inputs().size(); ++i) add_input(i);
    for (const Dl4jVertex& vertex : network().vertices()) add_vertex(vertex);
    ir::Values outputs;
    for (size_t i = 0; i < network().outputs().size(); ++i) outputs.push_back(output_at(i));
    module_.set_outputs(outputs);
  }

 private:
  [[nodiscard]] const Dl4jNetwork& network() const { return file_.network(); }

  [[nodiscard]] ir::Origin origin(std::string_view name, std::string_view type) const {
    return ir::node_origin(module_.label, name, type);
  }

  /// Each name gets a value of its own, which can be fed.
  Tensor named(const std::string& name, Tensor value) {
    const ir::Value* in_graph = ir::import_value(module_, value);
    value = ir::wrap(in_graph);
    if (!module_.name_of(in_graph).empty()) value = identity(value);
    module_.bind(name, ir::value_of(value));
    return value;
  }

  /// It has the network's dtype, so that it can be fed and the rest run.
  Tensor stand_in(std::string_view type, std::string_view reason, const Tensors& inputs) {
    return formats::unsupported_node(module_, type, reason, inputs, {{values_.dtype}})[0];
  }

  /// A normaliser's offset and scale, shaped to broadcast along axis 1 of `x`.
  std::pair<Tensor, Tensor> constants_of(const FeatureStatistics& statistics,
                                         const std::string& name, const Tensor& x) {
    const auto constant = [&](const Array& numbers, const char* what) {
      const Tensor vector = ir::stored(module_, clone(numbers, values_.dtype), "");
      module_.bind(fmt::format("{}{}/{}", analysis::kScalingPrefix, name, what),
                   ir::value_of(vector));
      const bool is_row = x.has_rank() && x.rank() <= 2;
      return is_row ? vector : ops::with_trailing_axes(vector, ops::axes_after(x, 1));
    };
    return {constant(statistics.offset(), "offset"), constant(statistics.scale(), "scale")};
  }

  void add_input(size_t i) {
    const std::string& name = network().inputs()[i];
    const ExampleShape& example = file_.shapes().of_values.at(name);
    ir::Type type{values_.dtype};
    if (!example.empty()) type.shape = batch_shape(example);
    Tensor x = formats::with_origin(origin(name, "input"),
                                    [&] { return named(name, ir::placeholder(module_, type)); });
    module_.add_input(ir::value_of(x));

    const Dl4jNormalizer& normalizer = file_.normalizer();
    formats::with_origin(origin(name, "normaliser"), [&] {
      if (!normalizer.unsupported.empty()) {
        x = named(scaled_name(name),
                  formats::unsupported_node(module_, "normaliser", normalizer.unsupported, {x},
                                            {type})[0]);
      } else if (normalizer.inputs.contains(i) && !normalizer.inputs.at(i).changes_nothing()) {
        const auto [offset, scale] = constants_of(normalizer.inputs.at(i), name, x);
        x = named(scaled_name(name), (x - offset) / scale);
      }
    });
    values_.values[name] = x;
    if (i == 0) values_.batch = size_of(x, 0);
  }

  Tensor translate(const Dl4jVertex& vertex, const Tensors& inputs) {
    Dl4jNode node{&values_, vertex.name, vertex.prefix, vertex.body, inputs, vertex.frozen};
    const JavaObject* current = &vertex.preprocessor;
    try {
      if (current->defined()) {
        // Flattening would take an image of any shape with the right number of pixels.
        Tensor x = node.input();
        const ExampleShape& needed = file_.shapes().by_vertices.at(vertex.name);
        if (needed.size() > 2 && x.has_rank() && x.rank() == std::ssize(needed) + 1)
          x = ops::ensure_shape(x, batch_shape(needed));
        node.inputs = {node.inner(*current, x).result()};
      }
      current = &vertex.body;
      return node.result();
    } catch (const Unsupported& reason) {
      lacking_.insert(vertex.name);
      return stand_in(current->type(), current->type() == reason.what() ? "" : reason.what(),
                      inputs);
    }
  }

  void add_vertex(const Dl4jVertex& vertex) {
    Tensors inputs;
    for (const std::string& name : vertex.inputs) {
      inputs.push_back(values_.values.at(name));
      if (lacking_.contains(name)) lacking_.insert(vertex.name);
    }
    const bool follows_unknown = lacking_.contains(vertex.name);
    formats::with_origin(origin(vertex.name, vertex.body.type()), [&] {
      Tensor y;
      try {
        y = translate(vertex, inputs);
      } catch (const Error&) {
        // It may only lack the rank of a value that an unsupported layer gives.
        if (!follows_unknown) throw;
        y = stand_in("", "", inputs);
      }
      values_.values[vertex.name] =
          named(scaled_outputs_.contains(vertex.name) ? scaled_name(vertex.name) : vertex.name, y);
    });
  }

  const ir::Value* output_at(size_t i) {
    const std::string& name = network().outputs()[i];
    const Tensor& y = values_.values.at(name);
    const Dl4jNormalizer::Side& scaled = file_.normalizer().outputs;
    if (!scaled.contains(i) || scaled.at(i).changes_nothing()) return ir::value_of(y);
    return formats::with_origin(origin(name, "normaliser"), [&] {
      const auto [offset, scale] = constants_of(scaled.at(i), name, y);
      return ir::value_of(named(name, y * scale + offset));
    });
  }

  const Dl4jArchive& file_;
  ir::Module& module_;
  NetworkValues values_;
  /// The names of the inputs and the vertices, which no parameter may take.
  std::set<std::string> reserved_;
  std::set<std::string> scaled_outputs_;
  /// The vertices that are unsupported, or follow one that is.
  std::set<std::string> lacking_;
};

std::shared_ptr<const formats::ModelFile> load(ir::Module& module,
                                               std::shared_ptr<const platform::MappedFile> file,
                                               const LoadOptions& /*options*/) {
  CoefficientFile coefficients;
  const auto archive = std::make_shared<Dl4jArchive>(std::move(file), coefficients);
  Dl4jTranslator translator(*archive, module, coefficients.header.dtype);
  data::located(module.label, [&] { translator.add_parameters(coefficients); });
  translator.add_network();
  return archive;
}

}  // namespace
}  // namespace pullback::dl4j

const pullback::formats::ModelFormat pullback::formats::kDl4j{
    "dl4j", "DL4J", dl4j::Dl4jArchive::is_one, dl4j::load, dl4j::Importers::list};
