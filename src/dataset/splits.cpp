#include "dataset/splits.h"

#include <algorithm>
#include <map>

#include "data/arrays.h"
#include "data/text.h"
#include "dataset/builder.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

namespace fs = std::filesystem;

enum class Split : std::uint8_t { kTest, kValidation, kTrain };

constexpr std::pair<std::string_view, Split> kNames[] = {
    {"train", Split::kTrain},      {"training", Split::kTrain},        {"val", Split::kValidation},
    {"valid", Split::kValidation}, {"validation", Split::kValidation}, {"dev", Split::kValidation},
    {"test", Split::kTest},        {"testing", Split::kTest}};

/// The sorted entries that are not hidden. Whoever reads the data reports a folder that is closed.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  std::vector<fs::path> entries(fs::directory_iterator(folder, ignored), {});
  std::erase_if(entries, [](const fs::path& entry) {
    return entry.filename().native().starts_with('.') || entry.filename() == "__MACOSX";
  });
  std::ranges::sort(entries);
  return entries;
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool holds_arrays(const fs::path& folder) {
  return std::ranges::any_of(entries_of(folder), [](const fs::path& entry) {
    return data::extension_of(entry) == ".npy" ||
           entry.filename().native().find("-idx") != std::string::npos;
  });
}

bool has_labels(const fs::path& split) {
  return holds_arrays(split) || std::ranges::any_of(entries_of(split), is_folder);
}

std::map<Split, fs::path> splits_of(const Data& data) {
  const auto* path = std::get_if<fs::path>(&data);
  if (path == nullptr || holds_arrays(*path)) return {};
  std::vector<fs::path> folders = entries_of(*path);
  std::erase_if(folders, std::not_fn(is_folder));
  std::map<Split, fs::path> splits;
  for (const fs::path& folder : folders) {
    for (const auto& [name, split] : kNames) {
      if (data::fold_case(folder.filename().native()) == name) splits.emplace(split, folder);
    }
  }
  // "train" beside "car", and "valid" beside "invalid", are classes.
  if (splits.size() == 1 && (folders.size() > 1 || !has_labels(folders[0]))) return {};
  return splits;
}

}  // namespace

std::optional<fs::path> validation_split(const Data& data) {
  const std::map<Split, fs::path> splits = splits_of(data);
  const auto found = splits.find(Split::kValidation);
  return found == splits.end() ? std::nullopt : std::optional(found->second);
}

void keep_one_split(DatasetBuilder& builder, std::vector<fs::path>& parts) {
  std::map<Split, std::vector<fs::path>> splits;
  for (const fs::path& part : parts) {
    const std::string file = data::fold_case(part.filename().native());
    for (const auto& [name, split] : kNames) {
      if (file.substr(0, file.find_first_of("-_.")) == name) splits[split].push_back(part);
    }
  }
  if (splits.empty() || splits.begin()->second.size() == parts.size()) return;
  const auto chosen = builder.options.test ? splits.begin() : splits.find(Split::kTrain);
  if (chosen == splits.end() || !builder.options.labelled) {
    fail(
        "{}: its files are not the parts of one table, since {} is among them; give the file to "
        "read",
        builder.path, splits.begin()->second[0].filename().string());
  }
  parts = chosen->second;
  builder.note(fmt::format("of the splits in {}, that of {} is read", builder.path,
                           parts[0].filename().string()));
}

std::optional<fs::path> split_to_read(const Data& data, bool test) {
  const std::map<Split, fs::path> splits = splits_of(data);
  if (splits.empty()) return std::nullopt;
  for (const auto& [split, folder] : splits) {
    if (split == Split::kTrain || (test && has_labels(folder))) return folder;
  }
  fail("{}: it has the split \"{}\" but no \"train\"; give the folder to read",
       std::get<fs::path>(data).string(), splits.begin()->second.filename().string());
}

}  // namespace pullback::dataset
