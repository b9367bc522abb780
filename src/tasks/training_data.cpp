#include "tasks/training_data.h"

#include "analysis/batch_axes.h"
#include "analysis/embeddings.h"
#include "analysis/language_model.h"
#include "data/numbers.h"
#include "dataset/embedding_pairs.h"
#include "dataset/examples.h"
#include "dataset/splits.h"
#include "eval/losses.h"
#include "graph/access.h"
#include "graph/builder.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tasks/training_choices.h"
#include "tensor/fail.h"
#include "transform/class_head.h"
#include "transform/classifier.h"
#include "transform/mask_head.h"

namespace pullback::tasks {
namespace {

using eval::TaskType;
// Heads for other labels than classes keep no activation.
using transform::with_class_head;

/// The reader has already told classes from values where one number labels each example.
TaskType likely_task(const dataset::LabelInfo& labels) {
  if (labels.row_shape.empty() || product(labels.row_shape) == 1)
    return labels.classes.empty() ? TaskType::kRegression : TaskType::kClasses;
  if (!labels.scaling.empty()) return TaskType::kRegression;
  if (labels.distributions) return TaskType::kClasses;
  const bool yes_or_no = labels.whole && labels.least >= 0 && labels.most <= 1;
  return yes_or_no ? TaskType::kBinary : TaskType::kRegression;
}

dataset::LabelKind kind_of_labels(const Dataset& data) {
  const std::vector<dataset::LabelInfo>& labels = dataset::examples_of(data).labels;
  return labels.empty() ? dataset::LabelKind::kPlain : labels[0].kind;
}

/// One label for a whole example needs the mean of the features of a recogniser, a tagger or a
/// masked language model, and not of its scores.
Graph with_pooled_head(const Graph& graph, int64_t width, HeadOptions head) {
  ir::Module& module = *ir::module_of(graph);
  const ir::Scope temporary(ir::temporary_nodes(module));
  const std::optional<transform::Classifier> old = transform::find_classifier(
      analysis::head_of(head.output.defined() ? head.output : analysis::default_output(module)));
  const Tensor features = old && !old->convolves ? ir::wrap(old->features) : Tensor();
  if (features.defined() && old->token_choice == nullptr && is_float(features.dtype()) &&
      features.has_rank() && features.rank() == 3 &&
      (features.dim(1) != 1 || analysis::BatchAxes({old->features}).of(old->features) == 1)) {
    head = {features, head.pool.empty() ? "mean" : head.pool};
  }
  return with_class_head(graph, width, head);
}

/// Only a causal model's last token has seen the whole text. Empty for any other model.
std::string causal_pooling(ir::Module& module) {
  const std::optional<analysis::TextDecoder> decoder = analysis::language_model(module).value;
  if (!decoder || decoder->has_encoder) return "";
  if (decoder->inputs.mask != nullptr) return "last";
  // Rows of one width have the same padding in any batch, but it would drown a mean.
  if (decoder->inputs.width() != kUnknown) return "max";
  fail(
      "{}: a new head reads a text's last token, but the model has no attention mask that tells it "
      "from the padding; export it with one",
      module.label);
}

/// A dense layer at the end of an encoder is part of its features.
Graph with_text_head(const Graph& graph, int64_t width, HeadOptions head) {
  ir::Module& module = *ir::module_of(graph);
  const Tensor output = head.output.defined() ? head.output : analysis::default_output(module);
  if (!output.has_rank() || output.rank() != 3) return with_class_head(graph, width, head);
  if (head.pool.empty()) head.pool = causal_pooling(module);
  // A language model's scores may have any name.
  if (analysis::language_model(module).value ||
      !analysis::is_embedding(module, ir::value_of(output)).value_or(false))
    return with_pooled_head(graph, width, head);
  if (head.pool.empty()) head.pool = "mean";
  return with_class_head(graph, width, head);
}

/// For arrays. If the old classifier scores each step or pixel, the labels may have a class or a
/// vector for each too, or else one for the whole example.
Graph with_array_head(const Graph& graph, const dataset::LabelInfo& labels, int64_t width,
                      HeadOptions head, bool may_be_classes) {
  ir::Module& module = *ir::module_of(graph);
  const ir::Scope temporary(ir::temporary_nodes(module));
  const analysis::Head old =
      analysis::head_of(head.output.defined() ? head.output : analysis::default_output(module));
  const std::optional<transform::Classifier> classifier = transform::find_classifier(old);
  const std::optional<int64_t> axis =
      classifier ? transform::axis_of_scores(*classifier, old) : std::nullopt;
  if (!axis || !head.pool.empty()) return with_class_head(graph, width, head);
  const Dims& row = labels.row_shape;
  const bool has_all_axes = std::ssize(row) == old.logits.rank() - 1;
  const bool chooses =
      may_be_classes && labels.whole &&
      (old.kind == analysis::Head::kSoftmax || old.kind == analysis::Head::kLogSoftmax);
  if (has_all_axes && (!chooses || row[*axis - 1] > 1)) {
    head.keep_activation = chooses && labels.least >= 0 && labels.most <= 1;
    return with_class_head(graph, row[*axis - 1], head);
  }
  if (product(row) == 1 || labels.distributions || !(chooses || head.keep_activation))
    return with_pooled_head(graph, width, head);
  constexpr double kMostClasses = 1 << 20;
  if (labels.most >= kMostClasses) fail("labels up to {} are too many for classes", labels.most);
  head.keep_activation = true;
  return with_class_head(
      graph, std::max(std::ssize(labels.classes), static_cast<int64_t>(labels.most) + 1), head);
}

/// For pictures and sound, whose models may give scores for each pixel or step.
Graph with_media_head(const Graph& graph, const dataset::LabelInfo& labels, int64_t width,
                      const HeadOptions& head) {
  const int64_t classes = std::ssize(labels.classes);
  const bool has_masks = labels.kind == dataset::LabelKind::kMasks;
  if (has_masks || labels.kind == dataset::LabelKind::kTranscripts) {
    if (!head.pool.empty()) bad_usage("masks and transcripts take no {}", option("pool"));
    return has_masks ? transform::with_mask_head(graph, classes, head.output)
                     : with_class_head(graph, classes, {head.output, "none"});
  }
  return with_pooled_head(graph, width, head);
}

}  // namespace

void check_pair_options(const Dataset& data, const FineTuneOptions& options,
                        const Monitor& monitor) {
  const dataset::LabelKind kind = kind_of_labels(data);
  if (!options.pool.empty() && !options.new_head && !dataset::compares_embeddings(kind))
    bad_usage("{} needs {}, or pairs for an embedding model", option("pool"), option("new_head"));
  if (kind != dataset::LabelKind::kMatches) return;
  if (options.batch_size.value_or(kUsualBatchSize) < 2 * options.peers.count) {
    bad_usage("a contrastive loss compares the pairs of a batch, so {} must be {} or more",
              option("batch_size"), 2 * options.peers.count);
  }
  if (options.peers.count > 1 || options.accumulate > 1) {
    note(monitor,
         fmt::format("each pair is compared with the {} others that one process has in a step",
                     options.batch_size.value_or(kUsualBatchSize) / options.peers.count - 1));
  }
}

TrainingSplit split_for_training(const Dataset& all, const Graph& graph,
                                 const LabelledData& labelled, const FineTuneOptions& options) {
  const std::optional<data::Numeral> share = data::parse_numeral(options.validation, '.');
  std::optional<Data> given = options.validation_data;
  if (!given && !share && !options.validation.empty()) given = options.validation;
  if (!given && !share) given = dataset::validation_split(labelled.sources.data);
  if (given) {
    DataOptions alike = labelled.data_options(graph);
    alike.test = true;
    if (const dataset::LabelKind kind = kind_of_labels(all); dataset::compares_embeddings(kind))
      alike.task = dataset::name_of(kind);
    return {all, load_dataset(*given, graph, alike)};
  }
  // Fewer examples would say little, and would be missed in training.
  constexpr int64_t kFewest = 100;
  const bool needed = options.patience > 0 || options.keep_best;
  const double usual = std::min(0.1, 10000 / static_cast<double>(all.size()));
  const double fraction = share ? share->value : all.size() >= kFewest || needed ? usual : 0;
  if (fraction < 0 || fraction >= 1)
    bad_usage("{}: a fraction is at least 0 and below 1", option("validation"));
  if (fraction == 0 && needed)
    bad_usage("{} and {} need validation data", option("patience"), option("keep_best"));
  if (fraction == 0) return {all};
  const auto [training, validation] = all.split(fraction, options.seed);
  return {training, validation};
}

Dataset sample_of(const Dataset& data) {
  constexpr double kSample = 1000;
  const auto size = static_cast<double>(data.size());
  return size > 2 * kSample ? data.split(kSample / size).second : data;
}

Graph with_head_for(const Dataset& data, const Graph& graph, const LabelledData& labelled,
                    const std::string& pool) {
  const std::vector<dataset::LabelInfo>& labels = dataset::examples_of(data).labels;
  const ObjectiveOptions& objective = labelled.objective;
  if (labels.size() != 1 || !labels[0].output.empty() || objective.outputs.size() > 1)
    bad_usage("{} makes one output, for one {} without a name", option("new_head"),
              option("label"));
  const dataset::LabelInfo& info = labels[0];
  const TaskType task =
      objective.losses.empty() ? likely_task(info) : eval::loss_named(objective.losses[0]).task;
  if (info.classes.size() == 1) {
    fail("{}: every example has the class \"{}\", but a new head needs two classes or more",
         dataset::name_of(labelled.sources.data), info.classes[0]);
  }
  const Tensors named = labelled.named_outputs(graph);
  if (info.kind == dataset::LabelKind::kTags) {
    if (!pool.empty()) bad_usage("tags need every token, so they take no {}", option("pool"));
    return with_class_head(graph, std::ssize(info.classes),
                           {named.empty() ? Tensor() : named[0], "none"});
  }
  int64_t width = product(info.row_shape);
  if (task == TaskType::kClasses && info.whole && !info.distributions) {
    width = std::max(std::ssize(info.classes), static_cast<int64_t>(info.most) + 1);
    if (info.classes.empty() && width > data.size() * product(info.row_shape)) {
      fail("{}: labels up to {} are too many for classes; for values, choose mse as {}",
           dataset::name_of(labelled.sources.data), info.most, option("loss"));
    }
  }
  const HeadOptions head{named.empty() ? Tensor() : named[0], pool, task == TaskType::kClasses};
  const dataset::Examples& examples = dataset::examples_of(data);
  if (!examples.preprocessing["text"].is_null()) return with_text_head(graph, width, head);
  const bool has_media = examples.are_pictures() || !examples.preprocessing["sound"].is_null();
  if (has_media) return with_media_head(graph, info, width, head);
  return with_array_head(graph, info, width, head,
                         objective.losses.empty() || task == TaskType::kClasses);
}

}  // namespace pullback::tasks
