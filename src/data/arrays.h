#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "data/storage.h"
#include "platform/atomic_file.h"

// Files of arrays. Errors name the file.
namespace pullback::data {

using NamedRows = std::vector<std::pair<std::string, RowReader>>;
using ArrayList = std::vector<std::pair<std::string, Array>>;

enum class FileFormat : std::uint8_t {
  kNpy,
  kNpz,
  kSafetensors,
  kIdx,
  kNd4j,
  kPicture,
  kSound,
  kTable
};

/// What a file holds, by its content. Fails, with advice, for what we do not read.
FileFormat format_of(const InputFile& input);

/// The arrays in a file that is no picture. The one array of a format without names is called "".
NamedRows read_arrays(InputFile& input);

/// Writes .npy, .npz, .safetensors or ND4J's .bin, as the extension says.
void write_arrays(const std::string& path, const ArrayList& arrays);

/// The extension in lower case, with its dot.
std::string extension_of(const std::string& path);

/// With a `path`, the bytes that `read` gives are that file's, and are left there.
RowReader read_npy(FunctionRef<size_t(void*, size_t)> read, const std::string& path = {});
NamedRows read_npz(const std::string& path);
void write_npy(const Array& array, FunctionRef<void(std::string_view)> write);
std::string npz_bytes(const ArrayList& arrays);

using Metadata = std::map<std::string, std::string>;
NamedRows read_safetensors(const std::string& path, Metadata* metadata = nullptr);
void write_safetensors(platform::AtomicFile& file, const ArrayList& arrays,
                       const Metadata& metadata = {});

/// Reverses the bytes of each `width`-byte unit.
void swap_bytes(const Array& array, size_t width);

}  // namespace pullback::data
