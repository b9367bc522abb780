#include "train/checkpoint.h"

#include <zlib.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "analysis/queries.h"
#include "analysis/views.h"
#include "data/arrays.h"
#include "formats/save.h"
#include "graph/access.h"
#include "graph/edited_source.h"
#include "tensor/fail.h"
#include "tensor/layout.h"

namespace pullback::train {
namespace {

namespace fs = std::filesystem;
using data::Json;

constexpr const char* kStateKey = "pullback.checkpoint";
constexpr const char* kSumKey = "pullback.crc32";
constexpr std::string_view kBest = "best/";
/// Version 1 lacks the settings that identify the data and the losses, so those go unchecked.
constexpr int64_t kVersion = 2;

uLong checksum(uLong sum, std::string_view bytes) {
  return crc32_z(sum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

uLong checksum(uLong sum, const Array& array) {
  if (array.dtype == DType::kString) return checksum(sum, Json(array.to_strings()).dump());
  const Array flat = contiguous(array);
  return checksum(sum, {flat.as<char>(), flat.byte_size()});
}

/// The weights that the training starts from, and the kinds of op that the file computes with. Our
/// own ops, their types and their order stay out of it, since they change between releases.
std::string fingerprint(TrainerImpl& trainer) {
  ir::Values scores;
  for (const eval::Criterion& criterion : trainer.criteria)
    scores.push_back(ir::value_of(criterion.scores()));
  std::set<std::string> parts;
  for_each_nested(schedule(trainer.module->root(), scores), [&](const ir::Node& node) {
    if (!node.output()->type.differentiable()) return;
    if (const ir::Slot* slot = ir::slot_of(node.output())) {
      const uLong name = checksum(0, trainer.module->name_of(node.output()));
      parts.insert(std::to_string(checksum(name, trainer.module->read(*slot))));
    } else if (!node.inputs.empty() && !analysis::is_view(node) &&
               !analysis::foreign_op(node).empty()) {
      parts.insert(analysis::foreign_op(node));
    }
  });
  uLong sum = 0;
  for (const std::string& part : parts) sum = checksum(sum, part + "\n");
  return fmt::format("{:08x}", sum);
}

/// The checksum of all examples, in order. Batches that the caller makes have none, since they may
/// come only once.
Json fingerprint(const dataset::Examples& examples) {
  if (examples.start) return {};
  constexpr int64_t kAtOnce = 64;
  uLong sum = 0;
  const auto add = [&](const Tensor& part) {
    if (part.defined() && part.has_data() && std::holds_alternative<Array>(ir::datum_of(part)))
      sum = checksum(sum, ir::array_of(part));
  };
  for (int64_t first = 0; first < examples.size; first += kAtOnce) {
    std::vector<int64_t> rows(std::min(kAtOnce, examples.size - first));
    std::iota(rows.begin(), rows.end(), first);
    const Batch batch = examples.read_stored ? examples.read_stored(rows) : examples.read(rows, {});
    for (const auto& feed : batch.feeds) add(feed.second);
    std::ranges::for_each(batch.labels, add);
    std::ranges::for_each(batch.masks, add);
  }
  return fmt::format("{:08x}", sum);
}

Json settings_of(const TrainerImpl& trainer, const dataset::Examples& examples,
                 const FitOptions& options) {
  std::vector<std::string> optimizers;
  Json::List constants;
  for (const OptimizerSpec& method : trainer.methods) {
    optimizers.emplace_back(method.name);
    constants.push_back(Json::object({{"beta1", method.moments.beta1},
                                      {"beta2", method.moments.beta2},
                                      {"eps", method.moments.eps},
                                      {"nesterov", method.nesterov},
                                      {"weight_decay", method.penalty.weight_decay},
                                      {"decoupled", method.penalty.decoupled},
                                      {"l1", method.penalty.l1}}));
  }
  Json::List losses;
  for (const eval::Criterion& criterion : trainer.criteria) {
    const Objective& objective = criterion.objective();
    const LossOptions& given = objective.loss.options();
    losses.push_back(Json::object({{"name", objective.loss.name()},
                                   {"weight", objective.weight},
                                   {"from_logits", objective.from_logits},
                                   {"class_weights", given.class_weights},
                                   {"label_smoothing", given.label_smoothing},
                                   {"ignore_index", given.ignore_index},
                                   {"delta", given.delta}}));
  }
  uLong names = 0;
  for (const ir::Value* value : trainer.parameters) {
    names = checksum(names, trainer.module->name_of(value) + "\n");
  }
  return Json::object(
      {{"number of examples", examples.size},
       {"batch size", options.batch_size},
       {"seed", trainer.options.seed},
       {"shuffling", options.shuffle},
       {"accumulation", trainer.options.accumulate},
       {"keep-best", options.keep_best},
       {"optimizer", optimizers},
       {"parameters", fmt::format("{} ({:08x})", trainer.parameters.size(), names)},
       {"optimizer's setting", constants},
       {"clipping", Json::List{trainer.options.clip_norm, trainer.options.clip_value}},
       {"LoRA scale", ir::edits_of(*trainer.module).metadata("pullback.lora_scale")},
       // Null is also what checkpoints from before these options hold.
       {"dropout", trainer.options.dropout ? Json(true) : Json()},
       {"training of norms", trainer.options.train_norms ? Json(true) : Json()},
       {"loss", losses},
       {"scaling", examples.preprocessing["scale"]},
       {"preparation of pictures", examples.preprocessing["pictures"]},
       {"checksum of the data", fingerprint(examples)},
       {"checksum of the validation data",
        options.validation ? fingerprint(dataset::examples_of(*options.validation)) : Json()}});
}

Json to_json(const FitState& state) {
  Json::List epochs;
  for (const Epoch& epoch : state.history.epochs) {
    epochs.push_back(
        Json::List{epoch.loss, epoch.lr, epoch.validation_loss, epoch.validation_accuracy});
  }
  const FitPosition& at = state.position;
  return Json::object({{"version", kVersion},
                       {"step", at.step},
                       {"loss_sum", at.loss_sum},
                       {"examples", at.examples},
                       {"epochs", epochs},
                       {"best_epoch", state.history.best_epoch}});
}

struct Contents {
  Json json;
  ArraysByName arrays;
};

/// Nothing, if the file is damaged. A checksum that fits does not show that the rest makes sense.
std::optional<Contents> read_whole(const fs::path& file) {
  try {
    data::Metadata metadata;
    Contents contents;
    for (const auto& [name, rows] : data::read_safetensors(file, &metadata))
      contents.arrays[name] = rows.all();
    uLong sum = checksum(0, metadata[kStateKey]);
    for (const auto& entry : contents.arrays) sum = checksum(sum, entry.second);
    if (metadata[kSumKey] != std::to_string(sum)) return std::nullopt;
    contents.json = Json::parse(metadata[kStateKey]);
    return contents;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Arrays are saved in memory order. This transposes each back, without moving its elements.
void undo_orders(const Json& orders, ArraysByName& arrays) {
  for (const auto& [name, order] : orders.members()) {
    const auto found = arrays.find(name);
    if (found == arrays.end()) fail("it lacks the array \"{}\"", name);
    const Dims axes = order.integers();
    Dims back = iota(found->second.rank());
    if (!std::ranges::is_permutation(axes, back)) {
      fail("{} is no order of the axes of \"{}\"", list_text(axes), name);
    }
    for (size_t i = 0; i < axes.size(); ++i) back[axes[i]] = static_cast<int64_t>(i);
    found->second = found->second.transposed(back);
  }
}

int64_t count_in(const Json& json, std::string_view name, int64_t most = int64_t{1} << 53) {
  const int64_t count = json[name].integer();
  if (count < 0 || count > most) fail("its \"{}\" cannot be {}", name, count);
  return count;
}

Epoch epoch_from(const Json::List& numbers) {
  if (numbers.size() != 4) fail("an epoch has 4 numbers, not {}", numbers.size());
  const auto number = [&](size_t i) {
    return numbers[i].is_null() ? std::nullopt : std::optional(numbers[i].number());
  };
  return {number(0).value_or(0), number(1).value_or(0), number(2), number(3)};
}

FitState state_from(const Json& json, const ArraysByName& arrays) {
  FitState state;
  History& history = state.history;
  if (!arrays.contains("losses")) fail("it lacks the array \"losses\"");
  history.losses = ir::wrap(arrays.at("losses")).to_vector<float>();
  for (const Json& epoch : json["epochs"].list())
    history.epochs.push_back(epoch_from(epoch.list()));
  const int64_t finished = std::ssize(history.epochs);
  if (!json["best_epoch"].is_null())
    history.best_epoch = count_in(json, "best_epoch", finished - 1);
  state.position = {finished, count_in(json, "step", std::ssize(history.losses)),
                    json["loss_sum"].number(), json["examples"].number(), history.losses.size()};
  for (const auto& [name, array] : arrays) {
    if (name.starts_with(kBest)) state.best[name.substr(kBest.size())] = array;
  }
  return state;
}

/// With the members of each object in order of name, since their order means nothing.
Json sorted(const Json& json) {
  if (json.is_list()) {
    Json::List items;
    for (const Json& item : json.list()) items.push_back(sorted(item));
    return items;
  }
  if (!json.is_object()) return json;
  std::map<std::string, Json> members;
  for (const auto& [name, value] : json.members()) members[name] = sorted(value);
  return Json::Members(members.begin(), members.end());
}

void expect_same_run(const Json& json, const std::string& model, const Json& settings) {
  const bool is_first_version = json["version"].dump() == "1";
  if (!is_first_version && json["version"].dump() != std::to_string(kVersion)) {
    fail("its version is {}, and only 1 to {} can be read", json["version"].dump(), kVersion);
  }
  if (json["model"].text() != model) {
    fail("it is a checkpoint of another model, or of other starting weights");
  }
  for (const auto& [name, value] : settings.members()) {
    const Json& before = json["settings"][name];
    const std::string now = sorted(value).dump();
    if (sorted(before).dump() == now || (is_first_version && before.is_null())) continue;
    fail(
        "it is a checkpoint of a run whose {} was {}, not {}; to start afresh, choose another "
        "folder",
        name, sorted(before).dump(), now);
  }
}

/// Checks everything before it changes the trainer.
FitState resume(Contents& contents, TrainerImpl& trainer) {
  const Json& json = contents.json;
  Updater& updater = *trainer.updater;
  undo_orders(json["orders"], contents.arrays);
  FitState state = state_from(json, contents.arrays);
  const int64_t updates = count_in(json, "updates");
  const int64_t epochs = count_in(json, "finished_epochs");
  const double rate = json["rate"].number();
  const double loss_scale = json["loss_scale"].number();
  if (loss_scale < TrainerImpl::kLeastLossScale || loss_scale > trainer.first_loss_scale()) {
    fail("its \"loss_scale\" cannot be {}", loss_scale);
  }
  updater.check(contents.arrays, updates > 0);
  if (!state.best.empty()) updater.check(state.best, false);

  updater.updates = updates;
  updater.epochs = epochs;
  updater.rate = rate;
  updater.set_weights(contents.arrays);
  updater.set_state(contents.arrays);
  trainer.loss_scale = loss_scale;
  return state;
}

}  // namespace

std::optional<EarlierRun> earlier_run(const fs::path& folder) {
  const std::vector<fs::path> all = CheckpointFolder(folder, false).files();
  for (auto file = all.rbegin(); file != all.rend(); ++file) {
    const std::optional<Contents> contents = read_whole(*file);
    if (!contents) continue;
    EarlierRun run{};
    data::located(*file, [&] {
      const Json& settings = contents->json["settings"];
      run = {settings["keep-best"].dump() == "true",
             settings["scaling"].is_null() ? "" : settings["scaling"].text(),
             settings["optimizer"].list().size()};
    });
    return run;
  }
  return std::nullopt;
}

Checkpoints::Checkpoints(TrainerImpl& trainer, const dataset::Examples& examples,
                         const FitOptions& options)
    : folder_(options.checkpoint, trainer.options.peers.rank == 0), trainer_(trainer) {
  if (!options.resume) folder_.expect_none();
  if (trainer.fingerprint.empty()) trainer.fingerprint = fingerprint(trainer);
  settings_ = settings_of(trainer, examples, options);
}

std::optional<FitState> Checkpoints::restore() {
  const std::vector<fs::path> all = folder_.files();
  for (auto file = all.rbegin(); file != all.rend(); ++file) {
    std::optional<Contents> contents = read_whole(*file);
    if (!contents) continue;
    FitState state;
    data::located(*file, [&] {
      expect_same_run(contents->json, trainer_.fingerprint, settings_);
      state = resume(*contents, trainer_);
    });
    return state;
  }
  return std::nullopt;
}

void Checkpoints::save(const FitState& state, size_t kept) {
  const Updater& updater = *trainer_.updater;
  ArraysByName arrays = updater.weights();
  arrays.merge(updater.state());
  for (const auto& [name, array] : state.best) arrays[std::string(kBest) + name] = array;
  arrays["losses"] = Array::from(state.history.losses.data(), DType::kFloat32,
                                 {static_cast<int64_t>(state.position.losses)});
  // Kernels round differently in different layouts, so each array is saved in memory order.
  Json::Members orders;
  for (auto& [name, array] : arrays) {
    const Dims order = memory_order(array.shape, array.strides);
    array = array.transposed(order);
    orders.emplace_back(name, order.to_vector());
  }
  Json json = to_json(state);
  json.set("model", trainer_.fingerprint);
  json.set("settings", settings_);
  json.set("updates", updater.updates);
  json.set("finished_epochs", updater.epochs);
  json.set("rate", updater.rate);
  json.set("loss_scale", trainer_.loss_scale);
  json.set("orders", orders);
  const std::string text = json.dump();
  uLong sum = checksum(0, text);
  for (const auto& entry : arrays) sum = checksum(sum, entry.second);

  const fs::path path = folder_.path_for(state.position.epoch, state.position.step);
  // A link or a pipe of that name would be written through.
  std::error_code ignored;
  if (!fs::is_regular_file(fs::symlink_status(path, ignored))) fs::remove(path, ignored);
  const std::shared_ptr<const formats::ModelFile> model =
      formats::file_of(ir::wrap(trainer_.module));
  platform::AtomicFile file(path, model ? model->permissions() : platform::kReadWriteForAll);
  data::write_safetensors(file, {arrays.begin(), arrays.end()},
                          {{kStateKey, text}, {kSumKey, std::to_string(sum)}});
  file.commit();
  folder_.prune(path, kept);
}

}  // namespace pullback::train
