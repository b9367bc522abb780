#pragma once

#include <stdexcept>

namespace pullback {

/// The base of every exception that the library throws. Its message names the file, the node or
/// line, and the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A run was stopped from outside, or by its session's time limit. No variable has changed.
class Interrupted : public Error {
 public:
  using Error::Error;
};

}  // namespace pullback
