#include "tasks/guard.h"

#include "formats/companions.h"
#include "formats/save.h"
#include "platform/paths.h"

namespace pullback::tasks {

void protect_arguments(data::OutputGuard& guard, const std::vector<std::string>& arguments) {
  for (std::string_view rest : arguments) {
    guard.protect({rest});
    // Both a name and a path may have an equals sign in them.
    for (size_t sign = 0; (sign = rest.find('=')) != std::string_view::npos;) {
      rest.remove_prefix(sign + 1);
      guard.protect({rest});
    }
  }
}

void protect_model(data::OutputGuard& guard, const Graph& graph) {
  const std::shared_ptr<const formats::ModelFile> file = formats::file_of(graph);
  if (!file) return;
  const formats::Paths& files = file->files();
  guard.protect(files);
  guard.protect(formats::companion_places(files[0]));
  if (files[0].stem() == "saved_model")
    guard.protect(formats::companion_places(files[0].parent_path()));
}

bool is_source(const Graph& graph, const std::filesystem::path& path) {
  const std::shared_ptr<const formats::ModelFile> file = formats::file_of(graph);
  if (!file) return false;
  const std::filesystem::path& main = file->files()[0];
  return platform::same_file(path, main) || platform::same_file(path / main.filename(), main);
}

void claim_model(data::OutputGuard& guard, const Graph& graph, const std::filesystem::path& path) {
  formats::Paths targets = formats::save_targets(graph, path);
  if (!is_source(graph, path)) return guard.claim(path, targets);
  // The folder of a SavedModel is not claimed, since it may hold the data too.
  const std::filesystem::path main = targets[0];
  for (const std::filesystem::path& own : formats::file_of(graph)->files())
    std::erase_if(targets, [&](const auto& target) { return platform::same_file(target, own); });
  guard.claim(main, targets);
}

data::OutputGuard guard_of(const Graph& graph, const std::vector<std::string>& arguments) {
  data::OutputGuard guard;
  protect_model(guard, graph);
  protect_arguments(guard, arguments);
  return guard;
}

}  // namespace pullback::tasks
