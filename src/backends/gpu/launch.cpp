#include "backends/gpu/launch.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::gpu {
namespace {

using Parameter = KernelSource::Parameter;

/// Beyond this, indices have 64 bits. It leaves room for a kernel's sums of offsets.
constexpr int64_t kLargestNarrow = int64_t{1} << 30;
constexpr size_t kLeastRank = 4;

/// What the arguments decide about a kernel, besides the dtypes of its arrays.
struct Widths {
  int64_t group = kGroup;
  size_t rank = kLeastRank;
  bool wide_index = false;
  bool wide_real = false;

  [[nodiscard]] size_t index_size() const { return wide_index ? 8 : 4; }
};

Widths widths_of(const KernelSource& kernel, int64_t groups,
                 std::span<const KernelArgument> arguments, KernelOptions options) {
  Widths widths;
  for (const KernelOption& option : options) {
    if (option.name == "GROUP") widths.group = option.value;
  }
  int64_t largest = groups * widths.group;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const KernelArgument& argument = arguments[i];
    for (const Array& array : argument.arrays) {
      if (!array.defined()) continue;
      const auto span = static_cast<int64_t>(array.extent().size() / item_size(array.dtype));
      largest = std::max({largest, array.size(), span});
      widths.wide_real |= array.dtype == DType::kFloat64;
    }
    if (kernel.parameters[i].kind == Parameter::kIndex)
      largest = std::max(largest, std::abs(argument.integer));
    if (argument.axes == nullptr) continue;
    widths.rank = std::max(widths.rank, std::bit_ceil(argument.axes->size()));
    for (const int64_t entry : *argument.axes) largest = std::max(largest, std::abs(entry));
  }
  widths.wide_index = largest > kLargestNarrow;
  return widths;
}

void append_axes(std::vector<Word>& words, const Dims& axes, const Widths& widths) {
  const size_t first = words.size();
  const size_t size = widths.index_size();
  words.resize(first + KernelSignature::Parameter{false, (widths.rank + 1) * size}.words());
  auto* bytes = reinterpret_cast<std::byte*>(&words[first]);
  const auto rank = std::ssize(axes);
  // The low bytes of a number come first.
  std::memcpy(bytes, &rank, size);
  for (const int64_t& entry : axes) std::memcpy(bytes += size, &entry, size);
}

void append(Gpu& gpu, std::vector<Word>& words, Parameter::Kind kind,
            const KernelArgument& argument, const Widths& widths) {
  if (kind == Parameter::kArray || kind == Parameter::kArrays) {
    for (size_t i = 0; i < (kind == Parameter::kArray ? 1 : kSeveral); ++i)
      words.push_back(word_of(argument.arrays[std::min(i, argument.arrays.size() - 1)].data));
  } else if (kind == Parameter::kAxes) {
    append_axes(words, *argument.axes, widths);
  } else if (kind == Parameter::kFault) {
    const auto& [call, message, has_numbers] = *argument.fault;
    const FaultSite site = gpu.watch(call.environment.node, message, has_numbers);
    words.insert(words.end(), {word_of(site.record), static_cast<Word>(site.number)});
  } else if (kind == Parameter::kReal) {
    words.push_back(widths.wide_real
                        ? std::bit_cast<Word>(argument.real)
                        : std::bit_cast<std::uint32_t>(static_cast<float>(argument.real)));
  } else {
    words.push_back(static_cast<Word>(argument.integer));
  }
}

std::vector<KernelSignature::Parameter> passed_as(Parameter::Kind kind, const Widths& widths) {
  const KernelSignature::Parameter address{true, sizeof(Word)};
  switch (kind) {
    case Parameter::kArray:
      return {address};
    case Parameter::kArrays:
      return std::vector(kSeveral, address);
    case Parameter::kFault:
      return {address, {false, 4}};
    case Parameter::kAxes:
      return {{false, (widths.rank + 1) * widths.index_size()}};
    case Parameter::kIndex:
      return {{false, widths.index_size()}};
    default:
      const bool is_wide =
          kind == Parameter::kLong || (kind == Parameter::kReal && widths.wide_real);
      return {{false, is_wide ? 8U : 4U}};
  }
}

KernelVariant variant_of(const KernelSource& kernel, std::span<const KernelArgument> arguments,
                         KernelOptions options, const Widths& widths) {
  KernelVariant variant{{kernel.name, static_cast<int>(widths.group)}};
  const auto define = [&](std::string_view name, const auto& value) {
    variant.source += fmt::format("#define {} {}\n", name, value);
  };
  define("GROUP", widths.group);
  define("RANK", widths.rank);
  define("WIDE_INDEX", int{widths.wide_index});
  define("WIDE_REAL", int{widths.wide_real});
  for (const KernelOption& option : options) {
    if (option.name != "GROUP") define(option.name, option.value);
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& [kind, name] = kernel.parameters[i];
    const bool is_array = kind == Parameter::kArray || kind == Parameter::kArrays;
    if (is_array == arguments[i].arrays.empty())
      fail("the kernel {} got the wrong kind of argument for {}", kernel.name, name);
    for (const auto& part : passed_as(kind, widths)) variant.signature.parameters.push_back(part);
    if (!is_array) continue;
    const Array& array = arguments[i].arrays[0];
    define(name + "_dtype", array.dtype == DType::kBool ? "b8" : short_name(array.dtype));
    define(name + "_value", short_name(compute_type(array.dtype)));
    define(name + "_given", int{array.defined()});
  }
  variant.source += kernel_file("prelude.cl");
  variant.source += kernel.text;
  return variant;
}

template <class T>
void append_to_key(std::string& key, T value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

}  // namespace

void launch(Gpu& gpu, const KernelSource& kernel, int64_t groups,
            std::span<const KernelArgument> arguments, KernelOptions options) {
  if (arguments.size() != kernel.parameters.size())
    fail("the kernel {} takes {} arguments, not {}", kernel.name, kernel.parameters.size(),
         arguments.size());
  if (groups == 0) return;
  if (groups > INT32_MAX)
    fail("this is too much work for one launch of the kernel {}", kernel.name);
  const Widths widths = widths_of(kernel, groups, arguments, options);

  thread_local std::string key;
  thread_local std::vector<Word> words;
  key.clear();
  words.assign(1, groups);
  append_to_key(key, word_of(&kernel));
  key += static_cast<char>(2 * widths.rank + (widths.wide_index ? 1 : 0));
  for (size_t i = 0; i < arguments.size(); ++i) {
    append(gpu, words, kernel.parameters[i].kind, arguments[i], widths);
    if (arguments[i].arrays.empty()) continue;
    const Array& array = arguments[i].arrays[0];
    key += array.defined() ? static_cast<char>(array.dtype) : '?';
  }
  for (const KernelOption& option : options) append_to_key(key += option.name, option.value);
  gpu.launch(
      key, [&] { return variant_of(kernel, arguments, options, widths); }, words);
}

bool is_computable(const Gpu& gpu, DType dtype) {
  return dtype < DType::kFloat64 || (dtype == DType::kFloat64 && gpu.properties().has_float64);
}

Array as_bits(Array array) {
  array.dtype = with_width(item_size(array.dtype), []<class T>() { return dtype_of<T>(); });
  return array;
}

}  // namespace pullback::gpu
