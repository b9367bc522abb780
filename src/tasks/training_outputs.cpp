#include "tasks/training_outputs.h"

#include <cstdlib>

#include "formats/save.h"
#include "graph/access.h"
#include "graph/edited_source.h"
#include "platform/paths.h"
#include "tasks/guard.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tensor/fail.h"
#include "train/checkpoint_folder.h"

namespace pullback::tasks {

namespace fs = std::filesystem;

void check_outputs(const FineTuneOptions& options, const InputSources& sources,
                   const Graph& graph) {
  const std::string& output = options.out;
  data::OutputGuard guard;
  protect_arguments(guard, sources.files());
  guard.protect({options.validation});
  protect_model(guard, graph);
  if (!output.empty()) claim_model(guard, graph, output);
  guard.claim(options.report);
  if (options.checkpoint.empty()) return;
  for (const std::string& path : {output, options.report}) {
    if (path.empty() ||
        !platform::lies_in(platform::real_path(options.checkpoint), platform::real_path(path)))
      continue;
    fail("{}: the checkpoints need a folder outside {}", options.checkpoint, path);
  }
  train::CheckpointFolder::check(options.checkpoint, options.resume);
}

void require_place_for_head(const Graph& graph, const std::string& path) {
  if (path.empty() || formats::is_onnx_name(path) ||
      !ir::edits_of(*ir::module_of(graph)).restructured)
    return;
  fail(
      "{}: with this new head the model can only be written as ONNX, so the name must end in .onnx",
      path);
}

void save_or_rescue(const Graph& tuned, const std::string& path, const Monitor& monitor) {
  try {
    for (const std::string& sentence : tuned.save(path)) note(monitor, sentence);
  } catch (const Error& error) {
    const std::optional<fs::path> folder = platform::make_temporary_folder();
    if (!folder) throw;
    const fs::path rescued = *folder / platform::link_chain(path).front().filename();
    try {
      tuned.save(rescued);
    } catch (const Error&) {
      std::error_code ignored;
      fs::remove(*folder, ignored);
      throw error;
    }
    fail("{}; the tuned model is in {} instead", error.what(), rescued.string());
  }
}

}  // namespace pullback::tasks
