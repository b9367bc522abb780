#include "tasks/guard.h"

#include "formats/save.h"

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
  const std::filesystem::path folder = files[0].parent_path();
  guard.protect(files);
  guard.protect({folder / "tokenizer.json", folder.parent_path() / "tokenizer.json"});
}

data::OutputGuard guard_of(const Graph& graph, const std::vector<std::string>& arguments) {
  data::OutputGuard guard;
  protect_model(guard, graph);
  protect_arguments(guard, arguments);
  return guard;
}

}  // namespace pullback::tasks
