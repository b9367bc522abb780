#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pullback {

/// One of the ops that graphs are made of. Most public functions and most ops of model files are
/// compositions of several.
struct OpInfo {
  std::string name;
  /// Whether a gradient flows through it.
  bool differentiable = false;
  /// The ops of each format that load as this one alone; empty if there are none. An ONNX op
  /// outside the default domain has its domain and a dot in front.
  std::vector<std::string> onnx;
  std::vector<std::string> tensorflow;
  std::vector<std::string> samediff;
  std::vector<std::string> tflite;
  /// For these two, the classes of layers.
  std::vector<std::string> keras;
  std::vector<std::string> dl4j;
};

/// Every op, in order of name.
std::vector<OpInfo> registered_ops();

/// The op with this name.
OpInfo op_info(std::string_view name);

/// The op that a format's op loads as, or nothing if it becomes several. `format` is "onnx",
/// "tensorflow", "samediff", "tflite", "keras" or "dl4j". Throws if the op cannot be loaded at all.
std::optional<OpInfo> op_for(std::string_view format, std::string_view foreign_name);

}  // namespace pullback
