#pragma once

namespace pullback::formats {

/// The key of the metadata in which a format gives the text of `warning_about`. No save stores it.
inline constexpr const char* kWarningKey = "pullback.warning";

}  // namespace pullback::formats
