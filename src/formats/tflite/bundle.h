#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// MediaPipe's `.task` files: zip archives of models, which may hold further bundles.
namespace pullback::tflite {

/// The metadata that marks a changed model among others. It holds a colon, and then the key of the
/// signature that was changed.
inline constexpr const char* kTunedKey = "pullback.tuned";

struct BundledModel {
  /// Its name, after those of the bundles that it lies in.
  std::vector<std::string> path;
  std::shared_ptr<const std::string> bytes;
};

bool is_bundle(std::string_view bytes);

/// The model whose path is or ends in `name`, with or without the extension. Without a name: the
/// only model, or the only one that Pullback has tuned.
BundledModel choose_member(std::string_view bundle, std::string_view name);

/// A copy of `bundle` with `model` at `path`.
std::string with_member(std::string_view bundle, std::span<const std::string> path,
                        std::string model);

}  // namespace pullback::tflite
