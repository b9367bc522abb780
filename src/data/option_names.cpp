#include "data/option_names.h"

#include <algorithm>
#include <atomic>

#include "pullback/task.h"

namespace pullback {
namespace {

std::atomic<bool> as_flags = false;

}  // namespace

void name_options_as_flags() { as_flags = true; }

std::string option(std::string_view name) {
  std::string text(name);
  if (!as_flags) return '`' + text + '`';
  std::ranges::replace(text, '_', '-');
  return "--" + text;
}

}  // namespace pullback
