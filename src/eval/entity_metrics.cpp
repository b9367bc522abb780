#include <algorithm>
#include <map>

#include "eval/text_metrics.h"
#include "graph/access.h"
#include "pullback/ops/reduce.h"
#include "tensor/fail.h"

namespace pullback::eval {
namespace {

/// Such as "B-PER": where in an entity a word lies, and the entity's type.
struct EntityTag {
  /// B begins, I is inside, E ends, S is a single word, and O is outside.
  char place = 'O';
  std::string type = {};
};

/// The L and U of the scheme BILOU are the E and S of IOBES.
std::optional<EntityTag> parse_tag(std::string_view name) {
  if (name == "O") return EntityTag();
  const size_t at = name.empty() ? name.npos : std::string_view("BIESLU").find(name[0]);
  if (at == name.npos || (name.size() > 1 && name[1] != '-' && name[1] != '_')) return std::nullopt;
  return EntityTag{"BIESES"[at], name.size() > 2 ? std::string(name.substr(2)) : "_"};
}

struct Entity {
  size_t first;
  size_t end;
  std::string_view type;

  auto operator<=>(const Entity&) const = default;
};

/// As in CoNLL's evaluation, an entity may also start with an I.
std::vector<Entity> entities_in(const std::vector<int64_t>& sentence,
                                const std::vector<EntityTag>& tags) {
  std::vector<Entity> entities;
  bool is_open = false;
  for (size_t i = 0; i < sentence.size(); ++i) {
    const auto& [place, type] = tags[sentence[i]];
    if (is_open && (place == 'I' || place == 'E') && entities.back().type == type) {
      ++entities.back().end;
    } else if (place != 'O') {
      entities.push_back({i, i + 1, type});
    }
    is_open = place == 'B' || place == 'I';
  }
  return entities;
}

struct EntityCounts {
  [[nodiscard]] double precision() const { return predicted > 0 ? right / predicted : 0; }
  [[nodiscard]] double recall() const { return labelled > 0 ? right / labelled : 0; }
  [[nodiscard]] double f1() const { return right > 0 ? 2 * right / (predicted + labelled) : 0; }

  double right = 0;
  double predicted = 0;
  double labelled = 0;
};

class EntityMetrics final : public ExampleMetrics {
 public:
  explicit EntityMetrics(std::vector<EntityTag> tags) : tags_(std::move(tags)) {}

  void add(const Array& probabilities, const Array& labels, const Array& weights) override {
    if (probabilities.shape.back() != std::ssize(tags_) || !weights.defined())
      fail("{} tags cannot be measured on {}", tags_.size(), pullback::describe(probabilities));
    const Array chosen = clone(ir::array_of(argmax(ir::wrap(probabilities), -1)), DType::kInt64);
    const Array wanted = clone(labels, DType::kInt64);
    const Array counted = clone(weights, DType::kFloat64);
    const int64_t width = product(labels.shape.sub(1));
    batch_.assign(labels.shape[0], {});
    for (int64_t i = 0; i < labels.size(); ++i) {
      if (counted.as<double>()[i] == 0) continue;
      batch_[i / width].labelled.push_back(wanted.as<int64_t>()[i]);
      batch_[i / width].predicted.push_back(chosen.as<int64_t>()[i]);
      right_words_ += wanted.as<int64_t>()[i] == chosen.as<int64_t>()[i] ? 1 : 0;
      ++words_;
    }
    for (const Sentence& sentence : batch_) count(sentence);
  }

  [[nodiscard]] std::pair<std::string, std::string> describe(int64_t row) const override {
    return {text_of(batch_[row].labelled), text_of(batch_[row].predicted)};
  }

  void finish(Evaluation& evaluation) override {
    EntityCounts all;
    evaluation.names.clear();
    evaluation.details = {{"precision", {}}, {"recall", {}}, {"f1", {}}, {"support", {}}};
    for (const auto& [type, counts] : by_type_) {
      evaluation.names.emplace_back(type);
      const double values[] = {counts.precision(), counts.recall(), counts.f1(), counts.labelled};
      for (size_t i = 0; i < std::size(values); ++i)
        evaluation.details[i].second.push_back(values[i]);
      all = {all.right + counts.right, all.predicted + counts.predicted,
             all.labelled + counts.labelled};
    }
    evaluation.metrics.insert(evaluation.metrics.end(), {{"accuracy", right_words_ / words_},
                                                         {"entity_precision", all.precision()},
                                                         {"entity_recall", all.recall()},
                                                         {"entity_f1", all.f1()}});
  }

 private:
  struct Sentence {
    std::vector<int64_t> labelled;
    std::vector<int64_t> predicted;
  };

  void count(const Sentence& sentence) {
    const std::vector<Entity> labelled = entities_in(sentence.labelled, tags_);
    for (const Entity& entity : labelled) ++by_type_[entity.type].labelled;
    for (const Entity& entity : entities_in(sentence.predicted, tags_)) {
      ++by_type_[entity.type].predicted;
      by_type_[entity.type].right += std::ranges::binary_search(labelled, entity) ? 1 : 0;
    }
  }

  /// The entities, each with the numbers of its words, from 1.
  [[nodiscard]] std::string text_of(const std::vector<int64_t>& sentence) const {
    constexpr size_t kLongest = 60;
    std::string text;
    for (const auto& [first, end, type] : entities_in(sentence, tags_)) {
      if (text.size() > kLongest) return text + ", ...";
      text += fmt::format("{}{} {}", text.empty() ? "" : ", ", type, first + 1);
      if (end > first + 1) text += fmt::format("-{}", end);
    }
    return text.empty() ? "no entity" : text;
  }

  std::vector<EntityTag> tags_;
  std::vector<Sentence> batch_;
  std::map<std::string_view, EntityCounts> by_type_;
  double words_ = 0;
  double right_words_ = 0;
};

}  // namespace

std::unique_ptr<ExampleMetrics> entity_metrics(const std::vector<std::string>& names) {
  std::vector<EntityTag> tags;
  for (const std::string& name : names) {
    // Some models have classes for padding and the like, which are never right.
    const bool is_filler =
        name.starts_with('[') || name.starts_with('<') || name == "PAD" || name == "X";
    const std::optional<EntityTag> tag = is_filler ? EntityTag() : parse_tag(name);
    if (!tag) return nullptr;
    tags.push_back(*tag);
  }
  if (std::ranges::count(tags, 'O', &EntityTag::place) == std::ssize(tags)) return nullptr;
  return std::make_unique<EntityMetrics>(std::move(tags));
}

}  // namespace pullback::eval
