#include "formats/tflite/bundle.h"

#include <fmt/format.h>

#include <algorithm>

#include "data/option_names.h"
#include "data/storage.h"
#include "data/text.h"
#include "data/zip_archive.h"
#include "formats/tflite/archive.h"
#include "formats/tflite/model.h"
#include "tensor/fail.h"

namespace pullback::tflite {
namespace {

constexpr size_t kDeepestBundle = 4;

ArchiveMembers members_of(std::string_view bundle) {
  std::optional<ArchiveMembers> members = read_archive(bundle);
  if (!members) fail("the zip archive is truncated or damaged");
  return *std::move(members);
}

/// `allowance` is what the bundles within may still unpack to.
void find_models(std::string_view bundle, const std::vector<std::string>& within, size_t& allowance,
                 std::vector<BundledModel>& models) {
  if (within.size() == kDeepestBundle) fail("its bundles nest over {} deep", kDeepestBundle);
  for (auto& [name, bytes] : members_of(bundle)) {
    if (bytes.size() > allowance) fail("its bundles unpack to far more than the file's size");
    allowance -= bytes.size();
    std::vector<std::string> path = within;
    path.push_back(name);
    if (is_model(bytes)) {
      models.push_back({path, std::make_shared<const std::string>(std::move(bytes))});
    } else if (const std::string_view inner = bytes; is_bundle(inner)) {
      data::located(name, [&] { find_models(inner, path, allowance, models); });
    }
  }
}

std::string name_of(const BundledModel& model) {
  return fmt::to_string(fmt::join(model.path, "/"));
}

bool is_tuned(const BundledModel& model) {
  bool tuned = false;
  data::located(name_of(model), [&] {
    tuned = !parse_model(*model.bytes, nullptr).metadata_named(kTunedKey).empty();
  });
  return tuned;
}

}  // namespace

bool is_bundle(std::string_view bytes) {
  // MediaPipe's bundlers may put zeros first, to align the first model.
  constexpr size_t kMostZeros = 64;
  bytes.remove_prefix(
      std::min({bytes.substr(0, kMostZeros).find_first_not_of('\0'), bytes.size()}));
  // Language models have members such as TF_LITE_EMBEDDER.
  return std::ranges::any_of(std::array{".tflite", ".task", "TF_LITE_"}, [&](const char* name) {
    return data::ZipArchive::mentions(bytes, name);
  });
}

BundledModel choose_member(std::string_view bundle, std::string_view name) {
  std::vector<BundledModel> models;
  size_t allowance = 100 * bundle.size();
  find_models(bundle, {}, allowance, models);
  if (models.empty()) fail("this zip archive holds no TFLite model");
  if (models.size() == 1 && name.empty()) return models[0];
  std::vector<std::string> names;
  std::vector<BundledModel> chosen;
  for (const BundledModel& model : models) {
    const std::string whole = '/' + names.emplace_back(name_of(model));
    const std::string end = fmt::format("/{}", name);
    if (whole == end) return model;
    if (name.empty() ? is_tuned(model) : whole.ends_with(end) || whole.ends_with(end + ".tflite"))
      chosen.push_back(model);
  }
  if (chosen.size() == 1) return chosen[0];
  fail("this bundle holds the models {}; choose one{} with {}", data::quoted_list(names),
       name.empty() ? "" : fmt::format(" of them, rather than \"{}\",", name), option("signature"));
}

std::string with_member(std::string_view bundle, std::span<const std::string> path,
                        std::string model) {
  if (path.empty()) return model;
  ArchiveMembers members = members_of(bundle);
  std::string& bytes =
      std::ranges::find(members, path[0], &ArchiveMembers::value_type::first)->second;
  bytes = with_member(bytes, path.subspan(1), std::move(model));
  std::string written;
  append_archive(written, members);
  return written;
}

}  // namespace pullback::tflite
