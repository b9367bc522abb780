#include "data/option_names.h"

#include <algorithm>

namespace pullback {

std::string option(std::string_view name) {
  std::string text(name);
  if (!options_are_flags) return '`' + text + '`';
  std::ranges::replace(text, '_', '-');
  return "--" + text;
}

}  // namespace pullback
