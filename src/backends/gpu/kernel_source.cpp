// The files are formatted by clang-format, so a kernel starts a line with KERNEL and ends with the
// first brace that starts one.
#include "backends/gpu/kernel_source.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "platform/mutex.h"
#include "platform/once.h"
#include "tensor/fail.h"

namespace pullback::gpu {
namespace {

using Parameter = KernelSource::Parameter;
using Sources = std::map<std::string, KernelSource, std::less<>>;

constexpr std::string_view kStart = "\nKERNEL void ";
constexpr std::string_view kEnd = "\n}\n";

/// Removes from `text` all up to the end of the next `mark`, and returns what came before that.
std::string_view take_until(std::string_view& text, std::string_view mark) {
  const size_t at = std::min(text.find(mark), text.size());
  const std::string_view taken = text.substr(0, at);
  text.remove_prefix(std::min(at + mark.size(), text.size()));
  return taken;
}

std::string with_includes(std::string_view text) {
  std::string result(take_until(text, "#include \""));
  while (!text.empty()) {
    result += with_includes(kernel_file(take_until(text, "\"")));
    result += take_until(text, "#include \"");
  }
  return result;
}

Parameter parse_parameter(std::string_view text) {
  using enum Parameter::Kind;
  constexpr std::pair<std::string_view, Parameter::Kind> kKinds[] = {
      {"IN(", kArray}, {"OUT(", kArray}, {"SEVERAL(", kArrays}, {"Index ", kIndex}, {"int ", kInt},
      {"i64 ", kLong}, {"Real ", kReal}, {"Axes ", kAxes},      {"FAULT", kFault}};
  text.remove_prefix(text.find_first_not_of(" \n"));
  for (const auto& [start, kind] : kKinds) {
    if (!text.starts_with(start)) continue;
    text.remove_prefix(start.size());
    return {kind, std::string(take_until(text, ")"))};
  }
  fail("a kernel cannot have the parameter \"{}\"", text);
}

/// `definition` runs from the kernel's name to its last statement.
KernelSource parse_kernel(const std::string& shared, std::string_view definition) {
  const std::string_view head = take_until(definition, ") {\n");
  std::string_view rest = head;
  KernelSource kernel{.name = std::string(take_until(rest, "("))};
  kernel.text = fmt::format("{}{}{}) {{\n", shared, kStart, head);
  while (!rest.empty()) {
    const auto& [kind, name] =
        kernel.parameters.emplace_back(parse_parameter(take_until(rest, ",")));
    if (kind == Parameter::kArray) kernel.text += fmt::format("  BIND({});\n", name);
    if (kind == Parameter::kArrays) kernel.text += fmt::format("  BIND_SEVERAL({});\n", name);
    if (kind == Parameter::kFault) kernel.text += "  BIND(fault);\n";
  }
  kernel.text += fmt::format("{}{}", definition, kEnd);
  return kernel;
}

/// Each kernel gets all that precedes it in the file, except the other kernels.
std::vector<KernelSource> parse_file(std::string_view text) {
  std::vector<KernelSource> kernels;
  std::string shared = with_includes(take_until(text, kStart));
  while (!text.empty()) {
    kernels.push_back(parse_kernel(shared, take_until(text, kEnd)));
    shared += with_includes(take_until(text, kStart)) + "\n";
  }
  return kernels;
}

}  // namespace

std::string_view kernel_file(std::string_view name) {
  const auto found = std::ranges::find(kernel_files(), name, &KernelFile::name);
  if (found == kernel_files().end()) fail("there is no file of kernels called {}", name);
  return found->text;
}

const KernelSource& kernel_named(std::string_view name) {
  const Sources& all = platform::once([] {
    Sources sources;
    for (const KernelFile& file : kernel_files()) {
      for (const KernelSource& kernel : parse_file(file.text)) {
        if (!sources.emplace(kernel.name, kernel).second)
          fail("two kernels are called {}", kernel.name);
      }
    }
    return sources;
  });
  const auto found = all.find(name);
  if (found == all.end()) fail("there is no kernel called {}", name);
  return found->second;
}

const KernelSource& generated_kernel(const std::string& text) {
  struct Generated {
    platform::Mutex mutex;
    Sources by_text;
  };
  Generated& generated = platform::once([] { return Generated(); });
  const std::lock_guard lock(generated.mutex);
  const auto found = generated.by_text.find(text);
  if (found != generated.by_text.end()) return found->second;
  return generated.by_text.emplace(text, parse_file(text).at(0)).first->second;
}

}  // namespace pullback::gpu
