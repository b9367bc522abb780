#include "train_outputs.h"

#include <cstdlib>

#include "data/companion.h"
#include "formats/save.h"
#include "guard.h"
#include "tensor/fail.h"
#include "train/checkpoint.h"

namespace pullback::cli {

namespace fs = std::filesystem;

bool check_outputs(const TrainFlags& flags, const Graph& graph) {
  const std::string& output = flags.output;
  if (flags.changes_structure() && !formats::is_onnx_name(output)) {
    fail("{}: a model with {} can only be written as ONNX, so the name must end in .onnx", output,
         flags.new_head ? "a new head" : "its scaling folded in");
  }
  const formats::Paths targets = formats::save_targets(graph, output);
  const bool replaces_source = data::same_file(targets[0], formats::file_of(graph)->files()[0]);
  std::vector<std::string> inputs = flags.objective.files();
  inputs.push_back(flags.validation);
  data::OutputGuard guard;
  protect_arguments(guard, inputs);
  if (!replaces_source) protect_model(guard, graph);
  // A SavedModel's own folder may hold its data.
  guard.claim(replaces_source ? targets[0] : fs::path(output), targets);
  if (replaces_source) protect_model(guard, graph);
  guard.claim(flags.objective.report);
  if (flags.checkpoint.empty()) return replaces_source;
  for (const std::string& path : {output, flags.objective.report}) {
    if (path.empty() || !data::lies_in(data::real_path(flags.checkpoint), data::real_path(path)))
      continue;
    fail("{}: the checkpoints need a folder outside {}", flags.checkpoint, path);
  }
  train::CheckpointFolder::check(flags.checkpoint, flags.resume);
  return replaces_source;
}

void save_or_rescue(const Graph& tuned, const std::string& path) {
  try {
    for (const std::string& sentence : tuned.save(path)) note(sentence);
  } catch (const Error& error) {
    std::string folder = temporary_folder() + "/pullback-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) throw;
    const fs::path rescued = folder / data::link_chain(path).front().filename();
    try {
      tuned.save(rescued);
    } catch (const Error&) {
      std::error_code ignored;
      fs::remove(folder, ignored);
      throw error;
    }
    fail("{}; the tuned model is in {} instead", error.what(), rescued.string());
  }
}

}  // namespace pullback::cli
