#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "pullback/error.h"

namespace pullback::platform {

/// An error that says "PLACE: CAUSE", so that callers further out need not name that place again.
class FileError : public Error {
 public:
  FileError(std::string place, std::string_view cause)
      : Error(place + ": " + std::string(cause)), place_(std::move(place)) {}

  [[nodiscard]] const std::string& place() const { return place_; }

 private:
  std::string place_;
};

}  // namespace pullback::platform
