#include "formats/dl4j/archive.h"
#include <algorithm>

#include "analysis/named_loss.h"
#include "data/zip_archive.h"
#include "formats/dl4j/evidence.h"
#include "formats/dl4j/head.h"
#include "formats/dl4j/release.h"

namespace pullback::dl4j {
namespace {

using formats::NewHead;

constexpr const char* kConfiguration = "configuration.json";
constexpr const char* kCoefficients = "coefficients.bin";
constexpr const char* kUpdaterState = "updaterState.bin";
constexpr const char* kNormalizer = "normalizer.bin";
/// DL4J skips a member that it does not know.
constexpr const char* kMetadata = "pullback.json";

/// A network without parameters has an empty member.
CoefficientFile read_coefficients(const data::ZipArchive& zip) {
  CoefficientFile found{.bytes = zip.read(kCoefficients)};
  if (found.bytes.empty()) return found;
  data::located(kCoefficients, [&] {
    data::JavaReader reader(found.bytes);
    const data::Nd4jHeader& header = found.header = read_nd4j_header(reader);
    found.header_size = found.bytes.size() - reader.rest().size();
    if (header.count == 0) return;
    if (!is_float(header.dtype) || product(header.shape) != header.count ||
        (header.count > 1 && !header.shape.contains(header.count))) {
      fail("it holds {}{}, which is no vector of floats", dtype_name(header.dtype),
           to_string(header.shape));
    }
    data::check_length(std::ssize(reader.rest()), data::byte_count(header.dtype, {header.count}));
  });
  return found;
}

size_t position_of(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) - names.begin();
}

}  // namespace

bool Dl4jArchive::is_one(std::string_view bytes) {
  return data::ZipArchive::mentions(bytes, kCoefficients) ||
         data::ZipArchive::mentions(bytes.substr(0, 64), kConfiguration);
}

Dl4jArchive::Dl4jArchive(std::shared_ptr<const platform::MappedFile> mapped,
                         CoefficientFile& coefficients)
    : ModelFile(std::move(mapped)) {
  std::string packed;
  data::located(main()->path(), [&] {
    const data::ZipArchive zip(main()->bytes());
    const std::string configuration = zip.read(kConfiguration);
    coefficients = read_coefficients(zip);
    data::located(kConfiguration, [&] {
      Dl4jNetwork read(Json::parse(configuration));
      // Only 1.0.0-M2.1 writes the coefficients with one axis.
      if (coefficients.header.shape.size() == 2)
        read = Dl4jNetwork(with_release_marked(read, zip.time_of(kConfiguration)));
      set_network(std::move(read));
      if (coefficients.header.count == 0) coefficients.header.dtype = network().stated_dtype();
    });
    header_ = coefficients.header;
    layout_ = place_parameters(network(), header_.count);
    if (zip.contains(kNormalizer)) {
      const std::string bytes = zip.read(kNormalizer);
      data::located(kNormalizer, [&] { normalizer_ = Dl4jNormalizer::parse(bytes); });
      check_normalizer();
    }
    evidence_ = evidence_in(network(), shapes(), normalizer_);
    if (zip.contains(kMetadata)) packed = zip.read(kMetadata);
  });
  unpack_metadata(packed, {});
}

void Dl4jArchive::set_network(Dl4jNetwork network) {
  shapes_.emplace(network_.emplace(std::move(network)));
}

void Dl4jArchive::check_normalizer() {
  const auto fits = [](const Dl4jNormalizer::Side& side, size_t count) {
    return side.empty() || side.rbegin()->first < count;
  };
  const size_t inputs = network().inputs().size();
  if (!fits(normalizer_.inputs, inputs) || !fits(normalizer_.outputs, network().outputs().size()))
    fail("{} is for more inputs or outputs than the network has", kNormalizer);
  if (normalizer_.unsupported.empty() && inputs > 1 && !normalizer_.type.starts_with("MULTI")) {
    normalizer_.unsupported = fmt::format("it is for one input, and there are {}", inputs);
    normalizer_.inputs.clear();
    normalizer_.outputs.clear();
  }
}

std::string Dl4jArchive::description() const {
  return fmt::format("DL4J {}{}", network().is_graph() ? "ComputationGraph" : "MultiLayerNetwork",
                     normalizer_.type.empty() ? "" : ", with its normaliser");
}

std::string Dl4jArchive::metadata(const std::string& key) const {
  std::string stored = ModelFile::metadata(key);
  return stored.empty() && evidence_.contains(key) ? evidence_.at(key) : stored;
}

std::shared_ptr<const formats::ModelFile> Dl4jArchive::with_scaling(
    const std::vector<formats::ValueScaling>& scalings) const {
  if (!normalizer_.unsupported.empty() || normalizer_.scales_pixels()) return nullptr;
  const auto copy = std::make_shared<Dl4jArchive>(*this);
  Dl4jNormalizer& normalizer = copy->normalizer_;
  // New statistics are of the kind of the old, so that a program finds the class that it expects.
  const FeatureStatistics kind =
      normalizer.inputs.empty() ? FeatureStatistics() : normalizer.inputs.begin()->second;
  const auto add = [&](Dl4jNormalizer::Side& side, size_t position, const Array& offset,
                       const Array& scale) {
    const std::optional<FeatureStatistics> statistics =
        kind.for_scaling(offset, scale, header_.dtype);
    if (!statistics || (side.contains(position) && !side.at(position).changes_nothing()))
      return false;
    side[position] = *statistics;
    return true;
  };
  for (const formats::ValueScaling& value : scalings) {
    const std::vector<std::string>& names =
        value.is_input ? network().inputs() : network().outputs();
    const size_t position = position_of(names, value.name);
    if (position == names.size() || value.offset.rank() != 1 ||
        !add(value.is_input ? normalizer.inputs : normalizer.outputs, position, value.offset,
             value.scale)) {
      return nullptr;
    }
  }
  // A normaliser for one input cannot do without statistics for it.
  if (normalizer.inputs.empty() && network().inputs().size() == 1) {
    const ExampleShape& row = shapes().of_values.at(network().inputs()[0]);
    if (row.size() != 1 || row[0].known() == kUnknown) return nullptr;
    const auto filled = [&](double x) {
      return Array::scalar(x, header_.dtype).broadcast({row[0].known()});
    };
    add(normalizer.inputs, 0, filled(0), filled(1));
  }
  if (normalizer.type.empty()) normalizer.type = "STANDARDIZE";
  copy->has_new_normalizer_ = true;
  copy->evidence_ = evidence_in(network(), shapes(), normalizer);
  return copy;
}

std::shared_ptr<const formats::ModelFile> Dl4jArchive::with_head(const NewHead& head) const {
  // The graph has no names for the values within an earlier head.
  if (has_new_head_ && !head.replaces) return nullptr;
  const std::optional<HeadedNetwork> headed = with_head_layers(network(), head);
  if (!headed || !normalizer_.unsupported.empty()) return nullptr;
  const auto copy = std::make_shared<Dl4jArchive>(*this);
  copy->set_network(headed->network);
  copy->has_new_head_ = true;

  std::multimap<std::string_view, const PlacedParameter*> by_prefix;
  for (const PlacedParameter& parameter : layout_) {
    const std::string_view name = parameter.name;
    by_prefix.emplace(name.substr(0, name.rfind('_') + 1), &parameter);
  }
  copy->layout_.clear();
  for (const Dl4jVertex& vertex : copy->network().vertices()) {
    if (std::ranges::count(headed->added, vertex.name) > 0) {
      // A 1x1 filter has the bytes of a matrix that is stored by columns.
      for (const ParameterSpec& spec : parameters_of(vertex.body)) {
        copy->layout_.push_back({spec.name == "b" ? ParameterSpec{NewHead::kBiasKey, {head.outputs}}
                                                  : ParameterSpec{NewHead::kWeightKey,
                                                                  {head.inputs, head.outputs},
                                                                  ParameterSpec::kColumnMajor}});
      }
    } else {
      const auto [first, end] = by_prefix.equal_range(vertex.prefix);
      for (auto at = first; at != end; ++at) copy->layout_.push_back(*at->second);
    }
  }

  Dl4jNormalizer& normalizer = copy->normalizer_;
  const std::vector<std::string>& inputs = copy->network().inputs();
  copy->has_new_normalizer_ |= !normalizer.outputs.empty() || inputs != network().inputs();
  normalizer.outputs.clear();
  normalizer.inputs.clear();
  for (const auto& [old, statistics] : normalizer_.inputs) {
    const size_t position = position_of(inputs, network().inputs()[old]);
    if (position < inputs.size()) normalizer.inputs[position] = statistics;
  }
  copy->evidence_ = evidence_in(copy->network(), copy->shapes(), normalizer);
  return copy;
}

std::string Dl4jArchive::coefficients_with(const CoefficientFile& old,
                                           const formats::Weights& changed) const {
  int64_t count = 0;
  for (const PlacedParameter& parameter : layout_) count += product(parameter.shape);
  const Dims shape = header_.shape.size() == 1 ? Dims{count} : Dims{1, count};
  std::string bytes = has_new_head_ ? nd4j_header(header_.dtype, shape, header_.version)
                                    : old.bytes.substr(0, old.header_size);
  bytes.reserve(bytes.size() + count * item_size(header_.dtype));
  for (const PlacedParameter& parameter : layout_) {
    if (const auto value = changed.find(parameter.name); value != changed.end()) {
      bytes += parameter.bytes_for(value->second, header_.dtype);
    } else {
      bytes += parameter.bytes_in(old.elements(), header_.dtype);
    }
  }
  return bytes;
}

formats::Metadata Dl4jArchive::entries_to_keep(formats::Metadata added) const {
  // A program may replace the normaliser, so a scaling that it holds is not recorded twice.
  if (evidence_.contains(formats::kFoldedScalingKey)) added[formats::kFoldedScalingKey] = "";
  // An output layer must name a loss, but a head without an activation may have had any.
  if (has_new_head_ && network().vertices().back().body.object("lossFn").type() == "LossMSE")
    added[analysis::kNamedLossesKey] = "{}";
  return added;
}

formats::Notes Dl4jArchive::save(const formats::Destination& to, const formats::Weights& changed,
                                 const formats::Metadata& added) const {
  formats::Notes notes;
  std::map<std::string, std::string> members;
  std::string bytes;
  data::located(to.path.string(), [&] {
    const data::ZipArchive zip(main()->bytes());
    if (!changed.empty()) {
      members[kCoefficients] = coefficients_with(read_coefficients(zip), changed);
      // The updater's moments belong to the old weights. Without them, DL4J starts afresh.
      members[kUpdaterState] = "";
    }
    if (has_new_head_) members[kConfiguration] = network().configuration().dump();
    if (has_new_normalizer_) {
      members[kNormalizer] =
          normalizer_.bytes(network().inputs().size(), network().outputs().size(), header_.version);
    }
    if (!added.empty()) members[kMetadata] = pack_metadata(entries_to_keep(added), {}, notes);
    data::ZipChanges changes;
    for (const auto& [name, contents] : members)
      changes[name] = contents.empty() ? std::nullopt : std::optional<std::string_view>(contents);
    if (!changes.empty()) bytes = zip.changed(changes);
  });
  formats::write_model(
      to, [&](platform::AtomicFile& file) { file.write(bytes.empty() ? main()->bytes() : bytes); });
  return notes;
}

}  // namespace pullback::dl4j
