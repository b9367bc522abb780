#pragma once

#include <string>

namespace pullback::analysis {

/// The answer to a question that a model's file leaves open, such as which output is which class.
template <class T>
struct Answer {
  T value;
  /// The evidence, as a phrase for the user, such as "id2label in config.json".
  std::string source;
};

}  // namespace pullback::analysis
