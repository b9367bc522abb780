// The text of kernels. kernels/prelude.cl describes the language that they are written in.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace pullback::gpu {

struct KernelFile {
  std::string_view name;
  std::string_view text;
};

/// The files of the folder `kernels`, which the build puts into the library.
std::span<const KernelFile> kernel_files();
std::string_view kernel_file(std::string_view name);

/// One kernel, before the dtypes of its arrays and its options are chosen.
struct KernelSource {
  struct Parameter {
    enum Kind : std::uint8_t { kArray, kArrays, kIndex, kInt, kLong, kReal, kAxes, kFault };

    Kind kind;
    std::string name;
  };

  std::string name;
  std::vector<Parameter> parameters;
  /// Its file, with what that includes and without the other kernels.
  std::string text;
};

/// The kernel of this name in any of the files.
const KernelSource& kernel_named(std::string_view name);

/// The only kernel in a text that was generated. Equal texts give the same one.
const KernelSource& generated_kernel(const std::string& text);

}  // namespace pullback::gpu
