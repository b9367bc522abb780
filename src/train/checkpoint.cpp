#include "train/checkpoint.h"

#include <zlib.h>

#include <algorithm>

#include "data/arrays.h"
#include "graph/access.h"
#include "tensor/fail.h"
#include "tensor/layout.h"

namespace pullback::train {
namespace {

namespace fs = std::filesystem;
using data::Json;

constexpr const char* kStateKey = "pullback.checkpoint";
constexpr const char* kSumKey = "pullback.crc32";
constexpr std::string_view kBest = "best/";

uLong checksum(uLong sum, std::string_view bytes) {
  return crc32_z(sum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

uLong checksum(uLong sum, const Array& array) {
  const Array flat = contiguous(array);
  return checksum(sum, {flat.as<char>(), flat.byte_size()});
}

/// The model's ops, and the weights that the training starts from.
std::string fingerprint(Stepper& stepper) {
  ir::Values scores;
  for (const Criterion& criterion : stepper.criteria)
    scores.push_back(ir::value_of(criterion.scores()));
  uLong sum = 0;
  for_each_nested(schedule(stepper.module->root(), scores), [&](const ir::Node& node) {
    sum = checksum(sum, fmt::format("{} {}", node.op->name, to_string(node.output()->type)));
    const ir::Slot* slot = ir::slot_of(node.output());
    if (slot != nullptr && node.output()->type.differentiable())
      sum = checksum(sum, stepper.module->read(*slot));
  });
  return fmt::format("{:08x}", sum);
}

Json to_json(const FitState& state) {
  Json::List epochs;
  for (const Epoch& epoch : state.history.epochs) {
    epochs.push_back(
        Json::List{epoch.loss, epoch.rate, epoch.validation_loss, epoch.validation_accuracy});
  }
  const Position& at = state.position;
  return Json::object({{"epoch", at.epoch},
                       {"step", at.step},
                       {"loss_sum", at.loss_sum},
                       {"examples", at.examples},
                       {"epochs", epochs},
                       {"best_epoch", state.history.best_epoch}});
}

FitState from_json(const Json& json) {
  FitState state{{json["epoch"].integer(), json["step"].integer(), json["loss_sum"].number(),
                  json["examples"].number()}};
  for (const Json& epoch : json["epochs"].list()) {
    const auto number = [&](size_t i) -> std::optional<double> {
      const Json& entry = epoch.list().at(i);
      return entry.is_null() ? std::nullopt : std::optional(entry.number());
    };
    state.history.epochs.push_back(
        {number(0).value_or(0), number(1).value_or(0), number(2), number(3)});
  }
  if (!json["best_epoch"].is_null()) state.history.best_epoch = json["best_epoch"].integer();
  return state;
}

struct Contents {
  Json json;
  ArraysByName arrays;
};

/// Nothing, if the file is damaged.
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
    for (const auto& [name, order] : contents.json["orders"].members()) {
      const Dims axes = order.integers();
      Dims back = axes;
      for (size_t i = 0; i < axes.size(); ++i) back[axes[i]] = static_cast<int64_t>(i);
      contents.arrays.at(name) = contents.arrays.at(name).transposed(back);
    }
    return contents;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Checkpoints::Checkpoints(fs::path folder, Stepper& stepper, Json settings)
    : folder_(std::move(folder)), stepper_(stepper), settings_(std::move(settings)) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) fail("{}: cannot make the folder: {}", folder_.string(), error.message());
  data::check_writable(folder_ / "checkpoint");
  if (stepper.fingerprint.empty()) stepper.fingerprint = fingerprint(stepper);
  std::vector<std::string> optimizers;
  for (const Method& method : stepper.methods) optimizers.emplace_back(method.name);
  uLong names = 0;
  for (const ir::Value* value : stepper.parameters) names = checksum(names, describe(value));
  settings_.set("optimizer", optimizers);
  settings_.set("parameters", fmt::format("{} ({:08x})", stepper.parameters.size(), names));
}

std::vector<fs::path> Checkpoints::files() const {
  std::vector<fs::path> found;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("checkpoint-") && name.ends_with(".safetensors")) found.push_back(entry);
  }
  std::ranges::sort(found);
  return found;
}

void Checkpoints::expect_none() const {
  if (files().empty()) return;
  fail("{}: it holds the checkpoints of an earlier run; resume that, or choose another folder",
       folder_.string());
}

std::optional<FitState> Checkpoints::restore() {
  const std::vector<fs::path> all = files();
  for (auto file = all.rbegin(); file != all.rend(); ++file) {
    const std::optional<Contents> contents = read_whole(*file);
    if (!contents) continue;
    const Json& json = contents->json;
    if (json["model"].text() != stepper_.fingerprint) {
      fail("{}: it is a checkpoint of another model, or of other starting weights", file->string());
    }
    for (const auto& [name, value] : settings_.members()) {
      if (json["settings"][name].dump() == value.dump()) continue;
      fail("{}: it is a checkpoint of a run whose {} was {}, not {}", file->string(), name,
           json["settings"][name].dump(), value.dump());
    }
    Updater& updater = *stepper_.updater;
    updater.updates = json["updates"].integer();
    updater.epochs = json["finished_epochs"].integer();
    updater.rate = json["rate"].number();
    updater.set_weights(contents->arrays);
    updater.set_state(contents->arrays);
    stepper_.loss_scale = json["loss_scale"].number();
    FitState state = from_json(json);
    state.history.losses = ir::wrap(contents->arrays.at("losses")).to_vector<float>();
    state.position.losses = state.history.losses.size();
    for (const auto& [name, array] : contents->arrays) {
      if (name.starts_with(kBest)) state.best[name.substr(kBest.size())] = array;
    }
    return state;
  }
  return std::nullopt;
}

void Checkpoints::save(const FitState& state, size_t kept) {
  const Updater& updater = *stepper_.updater;
  ArraysByName arrays = updater.weights();
  arrays.merge(updater.state());
  for (const auto& [name, array] : state.best) arrays[std::string(kBest) + name] = array;
  arrays["losses"] = Array::from(state.history.losses.data(), DType::kFloat32,
                                 {static_cast<int64_t>(state.position.losses)});
  // Kernels round differently in different layouts, so each array is saved as it lies.
  Json::Members orders;
  for (auto& [name, array] : arrays) {
    const Dims order = memory_order(array.shape, array.strides);
    array = array.transposed(order);
    orders.emplace_back(name, order.to_vector());
  }
  Json json = to_json(state);
  json.set("model", stepper_.fingerprint);
  json.set("settings", settings_);
  json.set("updates", updater.updates);
  json.set("finished_epochs", updater.epochs);
  json.set("rate", updater.rate);
  json.set("loss_scale", stepper_.loss_scale);
  json.set("orders", orders);
  const std::string text = json.dump();
  uLong sum = checksum(0, text);
  for (const auto& entry : arrays) sum = checksum(sum, entry.second);

  const fs::path path = folder_ / fmt::format("checkpoint-{:06}-{:010}.safetensors",
                                              state.position.epoch, state.position.step);
  data::AtomicFile file(path);
  data::write_safetensors(file, {arrays.begin(), arrays.end()},
                          {{kStateKey, text}, {kSumKey, std::to_string(sum)}});
  file.commit();

  const std::vector<fs::path> all = files();
  std::error_code ignored;
  const size_t older = std::ranges::find(all, path) - all.begin();
  for (size_t i = 0; kept > 0 && i + kept <= older; ++i) fs::remove(all[i], ignored);
  // What a killed run was writing.
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
    if (entry.path().filename().string().starts_with(".pullback-")) fs::remove(entry, ignored);
  }
}

}  // namespace pullback::train
