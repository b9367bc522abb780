#include "formats/tflite/weights.h"
#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "data/storage.h"
#include "formats/tflite/quantized/grids.h"
#include "formats/tflite/tensors.h"

namespace pullback::tflite {
namespace {

/// The converter stores equal constants once. So a buffer that two signatures name is one weight of
/// the original model, or else a coincidence, such as the zeros of two biases.
class SharedBuffers {
 public:
  SharedBuffers(const Model& model, size_t loaded) : model_(model) {
    for (const LiteSignature& signature : model.signatures) {
      if (signature.subgraph != loaded) others_[signature.subgraph] = signature.key;
    }
    for (size_t subgraph = 0; subgraph < model.subgraphs.size() && !others_.empty(); ++subgraph) {
      for (int index = 0; index < std::ssize(model.subgraphs[subgraph].tensors); ++index)
        users_[model.tensor({subgraph, index}).buffer].push_back({subgraph, index});
    }
  }

  /// `id`, and the tensors of other signatures that are the same weight. Integers are left out,
  /// since those signatures' scales would not follow.
  std::vector<TensorId> same_weight(TensorId id) {
    const TensorDef& tensor = model_.tensor(id);
    const std::vector<TensorId>& users = users_[tensor.buffer];
    const auto is_other = [&](TensorId user) { return others_.contains(user.subgraph); };
    std::vector<TensorId> same{id};
    if (!is_float(*tensor.dtype()) ||
        std::ssize(users) - std::ranges::count_if(users, is_other) != 1)
      return same;
    const size_t width = item_size(*tensor.dtype());
    const bool is_uniform =
        tensor.data.size() < width || tensor.data.starts_with(tensor.data.substr(width));
    for (const TensorId user : users) {
      const TensorDef& twin = model_.tensor(user);
      if (user == id || !is_other(user) || twin.type != tensor.type ||
          (is_uniform && stem(twin.name) != stem(tensor.name)))
        continue;
      same.push_back(user);
      followers.insert(others_[user.subgraph]);
    }
    return same;
  }

  /// The signatures of all that `same_weight` has added.
  std::set<std::string_view> followers;

 private:
  /// Without the number by which the converter tells equal names apart.
  static std::string_view stem(std::string_view name) {
    return name.substr(0, name.find_last_not_of("0123456789") + 1);
  }

  const Model& model_;
  std::map<size_t, std::string_view> others_;
  std::map<size_t, std::vector<TensorId>> users_;
};

}  // namespace

bool write_weights(TfliteEditor& editor, const formats::Weights& changed, formats::Notes& notes) {
  const Model& model = editor.model();
  SharedBuffers shared(model, editor.subgraph());
  bool differs = false;
  for (const auto& entry : changed) {
    const std::optional<TensorId> id = parse_slot_key(entry.first);
    if (!id || !model.tensor(*id).is_constant()) continue;
    const TensorDef& tensor = model.tensor(*id);
    data::located(fmt::format("tensor \"{}\"", tensor.name), [&] {
      std::string bytes = encode_constant(tensor, entry.second);
      if (tensor.data.starts_with(bytes)) return;
      editor.set_constants(shared.same_weight(*id), std::move(bytes));
      differs = true;
    });
  }
  for (const GridChange& grid : changed_grids(model, changed)) {
    editor.set_quantization(grid.tensor, grid.scales, grid.zero_points);
    differs = true;
  }
  for (const std::string_view key : shared.followers)
    notes.push_back(fmt::format("the signature \"{}\" shares weights that have changed", key));
  return differs;
}

}  // namespace pullback::tflite
