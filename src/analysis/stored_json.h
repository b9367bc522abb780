#pragma once

#include "data/json.h"
#include "data/storage.h"
#include "graph/edited_source.h"
#include "tensor/fail.h"

// Answers that are kept in a model's metadata, each as a JSON object with a version.
namespace pullback::analysis {

inline constexpr int64_t kStoredVersion = 1;

inline void store(ir::Module& module, const char* key, data::Json answer) {
  answer.set("version", kStoredVersion);
  ir::set_metadata(module, key, answer.dump());
}

/// Calls `read` if the model has the key, and returns whether it has. Errors name model and key.
inline bool read_stored(const ir::Module& module, const char* key,
                        FunctionRef<void(const data::Json&)> read) {
  const std::string text = module.source ? module.source->metadata(key) : "";
  if (text.empty()) return false;
  data::located(fmt::format("{}: the metadata \"{}\"", module.label, key), [&] {
    const data::Json answer = data::Json::parse(text);
    if (answer["version"].integer() != kStoredVersion) {
      fail("its version is {}, and only {} can be read", answer["version"].dump(), kStoredVersion);
    }
    read(answer);
  });
  return true;
}

}  // namespace pullback::analysis
