#include "formats/tflite/evidence.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "analysis/classes.h"
#include "analysis/pictures.h"
#include "analysis/stored_json.h"
#include "data/text.h"
#include "formats/companions.h"
#include "formats/tflite/archive.h"
#include "formats/tflite/metadata_schema.h"

namespace pullback::tflite {
namespace {

using data::Json;

constexpr const char* kSource = "the model's TFLite metadata";

std::string as_stored(Json answer, const std::string& source) {
  answer.set("source", source);
  answer.set("version", analysis::kStoredVersion);
  return answer.dump();
}

/// Tokens and their ids.
using TokenIds = std::map<std::string, int64_t>;

Json vocabulary_json(const TokenIds& ids) { return Json::Members(ids.begin(), ids.end()); }

/// The tokeniser of an uncased BERT, with a token on each line. Null if it lacks BERT's marks.
Json bert_tokenizer(const std::vector<std::string>& lines) {
  TokenIds ids;
  for (int64_t id = 0; id < std::ssize(lines); ++id) ids[lines[static_cast<size_t>(id)]] = id;
  if (!ids.contains("[CLS]") || !ids.contains("[SEP]")) return {};
  const auto mark = [&](const char* token) { return Json::List{token, ids[token]}; };
  Json tokenizer = Json::parse(R"({"normalizer": {"type": "BertNormalizer", "clean_text": true,
      "handle_chinese_chars": true, "lowercase": true},
      "pre_tokenizer": {"type": "BertPreTokenizer"}})");
  tokenizer.set(
      "post_processor",
      Json::object({{"type", "BertProcessing"}, {"cls", mark("[CLS]")}, {"sep", mark("[SEP]")}}));
  tokenizer.set("model", Json::object({{"type", "WordPiece"},
                                       {"unk_token", "[UNK]"},
                                       {"continuing_subword_prefix", "##"},
                                       {"max_input_chars_per_word", 100},
                                       {"vocab", vocabulary_json(ids)}}));
  return tokenizer;
}

/// One that splits at a pattern and looks up whole words. Each line has a word and its id.
Json regex_tokenizer(std::string_view delimiter, const std::vector<std::string>& lines) {
  TokenIds ids;
  for (const std::string& line : lines) {
    const size_t space = line.rfind(' ');
    if (space == std::string::npos) return {};
    std::from_chars(&line[space + 1], &line[line.size()], ids[line.substr(0, space)]);
  }
  if (!ids.contains("<UNKNOWN>") || !ids.contains("<PAD>") || !data::is_utf8(delimiter)) return {};
  Json tokenizer = Json::object(
      {{"pre_tokenizer", Json::object({{"type", "Split"},
                                       {"pattern", Json::object({{"Regex", delimiter}})},
                                       {"behavior", "Removed"}})},
       {"padding", Json::object({{"pad_id", ids["<PAD>"]}})},
       {"model", Json::object({{"type", "WordLevel"},
                               {"unk_token", "<UNKNOWN>"},
                               {"vocab", vocabulary_json(ids)}})}});
  if (!ids.contains("<START>")) return tokenizer;
  Json start = Json::parse(R"({"type": "TemplateProcessing", "single": [
      {"SpecialToken": {"id": "<START>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]})");
  start.set("special_tokens",
            Json::object({{"<START>", Json::object({{"ids", Json::List{ids["<START>"]}}})}}));
  tokenizer.set("post_processor", std::move(start));
  return tokenizer;
}

class EvidenceReader {
 public:
  EvidenceReader(const Model& model, const SubgraphDef& subgraph, const FlatTable& described)
      : subgraph_(subgraph),
        described_(described),
        files_(read_archive(model.bytes).value_or(ArchiveMembers())) {}

  formats::Metadata read() {
    read_bert_tokenizer();
    const std::vector<FlatTable> inputs = described_.tables(meta::subgraph::kInputs);
    for (size_t i = 0; i < std::min(inputs.size(), subgraph_.inputs.size()); ++i) {
      read_pictures(inputs[i], tensor(subgraph_.inputs[i]));
      read_sound(inputs[i]);
      read_regex_tokenizer(inputs[i]);
    }
    read_classes();
    return std::move(found_);
  }

 private:
  [[nodiscard]] const TensorDef& tensor(int index) const {
    return subgraph_.tensors[static_cast<size_t>(index)];
  }

  /// None if the file is missing: tools that copy a model often drop its archive.
  [[nodiscard]] std::vector<std::string> lines_in(std::string_view name) const {
    const std::string* text = find_member(files_, name);
    return text != nullptr && data::is_utf8(*text) ? lines_of(*text) : std::vector<std::string>();
  }

  /// Those of the first file in a list.
  [[nodiscard]] std::vector<std::string> vocabulary(const FlatTable& options, int slot) const {
    return lines_in(meta::entry(options, slot, 0).text(meta::file::kName));
  }

  void read_pictures(const FlatTable& described, const TensorDef& input) {
    const FlatTable unit =
        meta::unit_among(described, meta::tensor::kUnits, meta::Unit::kNormalization);
    const bool takes_reals = input.is_quantized() || (input.dtype() && is_float(*input.dtype()));
    if (!unit.present() || input.shape.size() != 4 || !takes_reals) return;
    const auto widened = [&](int slot) {
      const std::vector<float> numbers = unit.numbers<float>(slot);
      return std::vector<double>(numbers.begin(), numbers.end());
    };
    const data::PictureRecipe recipe{
        .pixels = {.range = {0, 255}, .mean = widened(0), .std = widened(1)}};
    if (!recipe.pixels.mean.empty() && !recipe.pixels.std.empty())
      found_.emplace(analysis::kPicturesKey, as_stored(to_json(recipe), kSource));
  }

  void read_sound(const FlatTable& described) {
    const FlatTable content = described.table(meta::tensor::kContent);
    if (content.number<meta::Content>(meta::kType) != meta::Content::kAudio) return;
    found_.emplace("sample_rate",
                   std::to_string(content.table(meta::kValue).number<std::uint32_t>(0)));
  }

  void keep_tokenizer(const Json& tokenizer) {
    if (!tokenizer.is_null()) found_.emplace(formats::kTokenizerKey, tokenizer.dump());
  }

  void read_bert_tokenizer() {
    const FlatTable unit =
        meta::unit_among(described_, meta::subgraph::kInputUnits, meta::Unit::kBertTokenizer);
    if (unit.present()) keep_tokenizer(bert_tokenizer(vocabulary(unit, 0)));
  }

  void read_regex_tokenizer(const FlatTable& described) {
    const FlatTable unit =
        meta::unit_among(described, meta::tensor::kUnits, meta::Unit::kRegexTokenizer);
    if (unit.present() && !std::exchange(has_read_words_, true))
      keep_tokenizer(regex_tokenizer(unit.text(0), vocabulary(unit, 1)));
  }

  /// Some of MediaPipe's models list their outputs in another order than their metadata does, so
  /// labels count if any output has a score for each.
  void read_classes() {
    std::set<std::string_view> names;
    for (const FlatTable& output : described_.tables(meta::subgraph::kOutputs)) {
      const std::string_view name = meta::label_file(output);
      if (!names.insert(name).second) continue;
      const std::vector<std::string> labels = lines_in(name);
      const auto fits = [&](int index) {
        const Dims& shape = tensor(index).shape;
        return labels.size() > 1 && !shape.empty() && shape.back() == std::ssize(labels);
      };
      if (std::ranges::none_of(subgraph_.outputs, fits)) continue;
      found_.emplace(analysis::kClassesKey, as_stored(Json::object({{"names", labels}}),
                                                      fmt::format("{} in {}", name, kSource)));
      return;
    }
  }

  const SubgraphDef& subgraph_;
  FlatTable described_;
  ArchiveMembers files_;
  formats::Metadata found_;
  bool has_read_words_ = false;
};

}  // namespace

formats::Metadata read_evidence(const Model& model, size_t subgraph) {
  formats::Metadata found;
  data::located("its metadata", [&] {
    const std::string_view bytes = model.metadata_named(meta::kEntry);
    size_t allowance = 16 * bytes.size();
    const FlatTable described =
        meta::entry(meta::root_of(bytes, &allowance), meta::model::kSubgraphs, subgraph);
    if (described.present())
      found = EvidenceReader(model, model.subgraphs[subgraph], described).read();
  });
  return found;
}

std::vector<std::string> lines_of(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<std::string> lines = data::split(text, '\n');
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

}  // namespace pullback::tflite
