#include "dataset/transcripts.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "analysis/alphabets.h"
#include "dataset/media_labels.h"
#include "dataset/media_trial.h"
#include "formats/companions.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "platform/mapped_file.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Alphabet;
using Names = std::vector<std::string>;

template <class Points>
Names characters_of(const Points& points) {
  Names characters;
  for (const char32_t point : points) data::append_utf8(characters.emplace_back(), point);
  return characters;
}

/// What the model makes of the first example.
struct FirstSteps {
  FirstSteps(const DatasetBuilder& builder, const ir::Value* output) {
    const DenseScores scores = DenseScores::of_steps(output);
    MediaTrial trial(builder, {scores.values()});
    const Array all = scores.arranged(trial.run(trial.batch(0)));
    steps = all.shape[1];
    classes = all.shape[2];
    for (int64_t step = 0; step < steps; ++step) {
      const std::span<const float> row(all.as<float>() + step * classes, classes);
      first_share += scores.probability(row, 0) / static_cast<double>(steps);
      last_share += scores.probability(row, classes - 1) / static_cast<double>(steps);
    }
  }

  /// The end of the classes that has the blank, which a trained model says at many steps.
  [[nodiscard]] std::optional<int64_t> blank() const {
    if (std::max(first_share, last_share) < 0.25 + 1 / static_cast<double>(classes)) return {};
    return last_share > first_share ? classes - 1 : 0;
  }

  int64_t steps = 0;
  int64_t classes = 0;
  /// The mean probabilities of the first and the last class.
  double first_share = 0;
  double last_share = 0;
};

std::optional<analysis::ClassNames> listed_names(const DatasetBuilder& builder) {
  const DataOptions& options = builder.options;
  if (options.classes.size() == 1)
    return {{characters_of(data::code_points(options.classes[0])), option("classes")}};
  if (!options.classes.empty()) return {{options.classes, option("classes")}};
  if (const std::string path = options.tokenizer; !path.empty()) {
    const auto file = platform::MappedFile::open(path);
    Names names;
    data::located(path, [&] { names = data::vocabulary_of(data::Json::parse(file->bytes())); });
    return {{names, path}};
  }
  return options.new_classes ? std::nullopt : analysis::alphabet_names(builder.module);
}

std::optional<int64_t> named_blank(const Names& names) {
  for (const char* usual :
       {"<blank>", "[blank]", "<blk>", "blank", "[ctcblank]", "<eps>", "<pad>", "[pad]"}) {
    const auto found = std::ranges::find(names, usual, data::fold_case);
    if (found != names.end()) return found - names.begin();
  }
  return std::nullopt;
}

/// The text that each token stands for.
Names symbols_of(Names names, bool is_speech) {
  const bool has_space = std::ranges::count(names, " ") > 0;
  for (std::string& name : names) {
    constexpr std::string_view kWordStart = "\u2581";
    const bool is_special = name.size() > 2 && ((name[0] == '<' && name.back() == '>') ||
                                                (name[0] == '[' && name.back() == ']'));
    if (data::fold_case(name) == "<space>" || (name == "|" && is_speech && !has_space)) {
      name = " ";
    } else if (is_special) {
      name.clear();
    } else if (name.starts_with(kWordStart) && (is_speech || name != kWordStart)) {
      name.replace(0, kWordStart.size(), " ");
    }
  }
  return names;
}

/// Adds to a list of tokens what it takes to have one for each of the output's classes.
Alphabet fit_alphabet(DatasetBuilder& builder, const ir::Value* output, const FirstSteps& first) {
  std::optional<analysis::ClassNames> listed = listed_names(builder);
  if (!listed) listed = analysis::class_names(builder.module, output);
  if (!listed) {
    const std::string advice = fmt::format("list them with {}, or train with {} ctc and {}",
                                           option("classes"), option("task"), option("new_head"));
    formats::require_readable(builder.module, analysis::kAlphabetKey, advice);
    fail("{}: nothing says which characters the {} classes of the output {} are; {}", builder.path,
         first.classes, describe(output), advice);
  }
  Names symbols = symbols_of(listed->value, !builder.examples.are_pictures());
  const int64_t spare = first.classes - std::ssize(symbols);
  std::optional<int64_t> blank = builder.options.ignore_index;
  if (const std::optional<int64_t> named = named_blank(listed->value); named && spare >= 0) {
    // transformers adds tokens for the start and the end behind a vocabulary.
    if (spare <= 4) symbols.resize(first.classes);
    blank = blank.value_or(*named);
  } else if (spare == 1 || (spare == 2 && std::ranges::count(symbols, " ") == 0)) {
    // PaddleOCR's lists lack both the blank and the space, which it puts last.
    if (spare == 2) symbols.emplace_back(" ");
    if (!blank) blank = first.blank().value_or(0);
    symbols.emplace(symbols.begin() + std::clamp<int64_t>(*blank, 0, std::ssize(symbols)));
  } else if (!blank) {
    blank = first.blank();
    if (!blank && !symbols.empty() && (symbols[0] == "-" || symbols[0] == "_")) blank = 0;
  }
  if (std::ssize(symbols) != first.classes) {
    fail("{}: {} has {} tokens, but the output {} has {} classes", builder.path, listed->source,
         listed->value.size(), describe(output), first.classes);
  }
  if (!blank) {
    fail(
        "{}: nothing says which of the tokens in {} is the blank; call it <blank> in a list for {}",
        builder.path, listed->source, option("classes"));
  }
  builder.note(
      fmt::format("the alphabet follows {}, and its blank is class {}", listed->source, *blank));
  return {std::move(symbols), *blank};
}

void describe_alphabet(const Alphabet& alphabet, LabelInfo& info) {
  info.classes = alphabet.symbols();
  info.details = data::Json::object({{"blank", alphabet.blank()}});
}

/// What it takes to make a batch. It outlives the builder.
struct TranscriptBatches {
  /// Punctuation is not spoken, so an alphabet for speech need not have it.
  [[nodiscard]] Alphabet::Spelling spell(int64_t row) const {
    const std::string text = texts[row];
    Alphabet::Spelling spelling = alphabet.encode(text);
    if (spelling.lacking.empty() || !is_speech) return spelling;
    std::string spoken;
    for (const char32_t point : data::code_points(text)) {
      const bool stays =
          spelling.lacking.find(point) == std::u32string::npos || !data::is_unspoken(point);
      const bool parts_words =
          point == '-' || point == '/' || (point >= U'\u2010' && point <= U'\u2015');
      const bool is_apostrophe = point == U'\u2019' && alphabet.encode("'").lacking.empty();
      if (stays || parts_words || is_apostrophe)
        data::append_utf8(spoken, stays ? point : parts_words ? ' ' : '\'');
    }
    spelling = alphabet.encode(data::tidy_transcript(spoken));
    spelling.respelled = true;
    return spelling;
  }

  void operator()(Indices rows, Batch& batch) const {
    std::vector<std::vector<int64_t>> spelled;
    int64_t width = 0;
    int64_t longest = 0;
    for (const int64_t row : rows) {
      width = std::max(width, std::ssize(spelled.emplace_back(spell(row).classes)));
      if (framing.hides_padding) longest = std::max(longest, framing.length(row));
    }
    // Each width needs a plan of its own, so there should be few.
    width = round_up(width + 1, 8);
    const Array labels = Array::empty(DType::kFloat32, {std::ssize(rows), width});
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      const std::span row(labels.at(0, i).as<float>(), width);
      std::ranges::fill(row, alphabet.blank());
      std::ranges::copy(spelled[i], row.begin());
      if (framing.hides_padding && framing.length(rows[i]) < longest)
        row.back() =
            -static_cast<float>(longest - framing.length(rows[i])) / static_cast<float>(longest);
    }
    batch.labels.push_back(ir::wrap(labels));
  }

  data::TextList texts;
  Alphabet alphabet;
  Framing framing;
  bool is_speech;
};

class TranscriptLabels final : public MediaLabels {
 public:
  TranscriptLabels(DatasetBuilder& builder, size_t column, Medium medium, LabelInfo info)
      : builder_(builder), medium_(medium), info_(std::move(info)) {
    columns = {column};
    kind = LabelKind::kTranscripts;
  }

  void read(data::Table& table) override {
    const std::string text = data::tidy_transcript(table.verbatim(columns[0]));
    texts_.append(text);
    if (!builder_.options.new_classes) return;
    for (const char32_t point : data::code_points(text)) characters_.insert(point);
  }

  FileCheck close() override { return nullptr; }

  void add(const Framing& framing) override {
    const ir::Value* output = output_of_labels(builder_, info_);
    const std::optional<FirstSteps> first =
        output != nullptr ? std::optional(FirstSteps(builder_, output)) : std::nullopt;
    const std::optional<LabelInfo> trained = trained_labels(builder_, kind);
    const bool is_given = !builder_.options.classes.empty() || !builder_.options.tokenizer.empty();
    const auto batches = std::make_shared<const TranscriptBatches>(
        TranscriptBatches{texts_.finish(),
                          !first                 ? new_alphabet()
                          : trained && !is_given ? alphabet_of(*trained)
                                                 : fit_alphabet(builder_, output, *first),
                          framing, medium_ == Medium::kSound});
    check(*batches, first);
    describe_alphabet(batches->alphabet, info_);
    info_.distributions = false;
    builder_.examples.labels.push_back(std::move(info_));
    builder_.add({},
                 [batches](Indices rows, auto /*seed*/, Batch& batch) { (*batches)(rows, batch); });
  }

 private:
  [[nodiscard]] Alphabet new_alphabet() const {
    const std::optional<analysis::ClassNames> listed = listed_names(builder_);
    Names symbols =
        listed ? symbols_of(listed->value, medium_ == Medium::kSound) : characters_of(characters_);
    const std::optional<int64_t> blank = listed ? named_blank(listed->value) : std::nullopt;
    if (!blank) symbols.emplace(symbols.begin());
    return {std::move(symbols), blank.value_or(0)};
  }

  void check(const TranscriptBatches& batches, const std::optional<FirstSteps>& first) const {
    const Examples& examples = builder_.examples;
    std::set<char32_t> lacking;
    std::optional<int64_t> first_lacking;
    int64_t changed = 0;
    for (int64_t row = 0; row < examples.size; ++row) {
      const Alphabet::Spelling spelling = batches.spell(row);
      lacking.insert(spelling.lacking.begin(), spelling.lacking.end());
      if (!first_lacking && !lacking.empty()) first_lacking = row;
      changed += spelling.respelled ? 1 : 0;
      if (!first) continue;
      // A blank must part two symbols that are the same.
      const std::vector<int64_t>& classes = spelling.classes;
      int64_t needed = std::ssize(classes);
      for (size_t i = 1; i < classes.size(); ++i) needed += classes[i] == classes[i - 1] ? 1 : 0;
      const int64_t length = batches.framing.length(row);
      const int64_t known = batches.framing.length(0);
      // At another length the steps are an estimate, which errs upwards.
      const int64_t steps =
          length == known ? first->steps : divide_up((first->steps + 1) * length, known);
      if (needed <= steps) continue;
      fail("{}: the transcript needs {} steps, but the model gives this file only {}{}",
           examples.name(row), needed, steps,
           medium_ == Medium::kPicture ? "; if its width is open, widen it with " + option("size")
                                       : "");
    }
    if (first_lacking) {
      fail("{}: the model's alphabet lacks {}; mend the transcripts, or train with {} ctc and {}",
           examples.name(*first_lacking), data::quoted_list(characters_of(lacking)), option("task"),
           option("new_head"));
    }
    builder_.note(fmt::format(
        "labels: the transcripts in \"{}\"{}", info_.columns[0],
        changed == 0
            ? ""
            : fmt::format("; {} of them get the alphabet's case or punctuation", changed)));
  }

  DatasetBuilder& builder_;
  Medium medium_;
  LabelInfo info_;
  data::TextList::Writer texts_;
  std::set<char32_t> characters_;
};

}  // namespace

std::unique_ptr<MediaLabels> transcript_labels(DatasetBuilder& builder, size_t column,
                                               Medium medium, LabelInfo info) {
  return std::make_unique<TranscriptLabels>(builder, column, medium, std::move(info));
}

bool has_alphabet(const DatasetBuilder& builder) {
  return !builder.options.classes.empty() || !builder.options.tokenizer.empty() ||
         analysis::alphabet_names(builder.module);
}

void describe_transcripts(DatasetBuilder& builder, const ir::Value* output, LabelInfo& info) {
  describe_alphabet(fit_alphabet(builder, output, FirstSteps(builder, output)), info);
}

Alphabet alphabet_of(const LabelInfo& info) {
  return {info.classes, info.details["blank"].integer()};
}

}  // namespace pullback::dataset
