// Telling the formats apart, and the two that are little more than a header: IDX and safetensors.
#include "data/arrays.h"

#include <algorithm>
#include <filesystem>

#include "data/image.h"
#include "data/json.h"
#include "data/lazy_arrays.h"
#include "data/nd4j_arrays.h"
#include "data/numbers.h"
#include "data/option_names.h"
#include "data/sound.h"
#include "data/table.h"
#include "data/table_files.h"
#include "data/text.h"
#include "graph/access.h"
#include "pullback/arrays.h"
#include "tensor/fail.h"

namespace pullback {
namespace data {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kPickle =
    "it is a pickle, which is never loaded; save its arrays with numpy.savez";

constexpr std::pair<std::string_view, std::string_view> kForeign[] = {
    {"version https://git-lfs", "it is a Git LFS pointer; fetch the file with `git lfs pull`"},
    {"\x89HDF", "it is an HDF5 file; save its arrays with numpy.savez"},
    {"ARROW1", "it is an Arrow file; save the table as Parquet or CSV"},
    {"\xd0\xcf\x11\xe0", "it is an old or encrypted Excel workbook; save it as .xlsx or CSV"},
    {"MATLAB 5", "it is a MATLAB file; save its arrays with numpy.savez"},
    {"\x80\x02", kPickle},
    {"\x80\x03", kPickle},
    {"\x80\x04", kPickle},
    {"\x80\x05", kPickle},
};

constexpr std::pair<std::string_view, DType> kSafetensorsTypes[] = {
    {"BOOL", DType::kBool},   {"I8", DType::kInt8},       {"I16", DType::kInt16},
    {"I32", DType::kInt32},   {"I64", DType::kInt64},     {"U8", DType::kUInt8},
    {"U16", DType::kUInt16},  {"U32", DType::kUInt32},    {"U64", DType::kUInt64},
    {"F16", DType::kFloat16}, {"BF16", DType::kBFloat16}, {"F32", DType::kFloat32},
    {"F64", DType::kFloat64}};
using NamedType = std::pair<std::string_view, DType>;

std::optional<DType> idx_type(std::string_view start) {
  constexpr std::string_view kCodes = "\x08\x09\x0b\x0c\x0d\x0e";
  constexpr DType kTypes[] = {DType::kUInt8, DType::kInt8,    DType::kInt16,
                              DType::kInt32, DType::kFloat32, DType::kFloat64};
  if (start.size() < 4 || !start.starts_with("\0\0"sv)) return std::nullopt;
  const size_t index = kCodes.find(start[2]);
  return index == std::string_view::npos ? std::nullopt : std::optional(kTypes[index]);
}

/// Two zero bytes, a type, a rank, the lengths and the elements, all big-endian.
RowReader read_idx(InputFile& input) {
  const DType dtype = *idx_type(input.start());
  const auto rank = static_cast<std::uint8_t>(input.start()[3]);
  const Array words = Array::empty(DType::kUInt32, {rank + 1});
  if (input.read(words.data, words.byte_size()) != words.byte_size()) {
    fail("it is truncated in its header");
  }
  swap_bytes(words, 4);
  const Dims shape = words.to_ints().sub(1);
  RowWriter writer;
  writer.append_all([&](void* buffer, size_t size) { return input.read(buffer, size); },
                    byte_count(dtype, shape));
  RowReader rows = writer.finish(dtype, shape);
  if (item_size(dtype) == 1) return rows;
  const Array array = rows.all();
  swap_bytes(array, item_size(dtype));
  return RowReader(array);
}

RowReader read_numbers(InputFile& input) {
  Table table(input, 0);
  const std::vector<size_t> columns = table.data_columns();
  NumberWriter writer;
  int64_t rows = 0;
  for (; table.next(); ++rows) {
    for (const size_t column : columns) writer.append(table.number(column));
  }
  if (rows == 0) fail("{}: it holds no rows of numbers", input.path());
  if (const std::optional<long double> integer = writer.rounded()) {
    fail("{}: float64 would round {:.0f}, and no integer type holds the numbers beside it",
         input.path(), *integer);
  }
  return writer.finish({rows, std::ssize(columns)});
}

}  // namespace

FileFormat format_of(const InputFile& input) {
  const std::string_view start = input.start();
  if (start.empty()) fail("{}: the file is empty", input.path());
  if (start.starts_with("\x93NUMPY"sv.substr(0, start.size()))) return FileFormat::kNpy;
  if (is_parquet(input) || is_workbook(input)) return FileFormat::kTable;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return FileFormat::kNpz;
  if (start.size() > 8 && start.substr(4, 5) == "\0\0\0\0{"sv) return FileFormat::kSafetensors;
  if (starts_like_nd4j(start)) return FileFormat::kNd4j;
  if (starts_like_image(start)) return FileFormat::kPicture;
  if (starts_like_sound(start)) return FileFormat::kSound;
  // A table, too, may start with "BM" or "P6".
  const std::string extension = extension_of(input.path());
  if (extension == ".bmp" || extension == ".pgm" || extension == ".ppm")
    return FileFormat::kPicture;
  if (idx_type(start)) return FileFormat::kIdx;
  for (const auto& [magic, advice] : kForeign) {
    if (start.starts_with(magic)) fail("{}: {}", input.path(), advice);
  }
  const auto* control = std::ranges::find_if(start, [](unsigned char c) { return c < '\t'; });
  if (input.encoding.empty() && control != start.end()) {
    fail(
        "{}: it is not a table, a picture, or a .npy, .npz, safetensors, IDX or ND4J file; line {} "
        "has "
        "a NUL or another control character, so if it is text in UTF-16, say so with {}",
        input.path(), 1 + count_line_ends({start.begin(), control}), option("encoding"));
  }
  return FileFormat::kTable;
}

NamedRows read_arrays(InputFile& input) {
  const FileFormat format = format_of(input);
  // A table's errors name their own place, with the line.
  if (format == FileFormat::kTable) return {{"", read_numbers(input)}};
  const std::string& path = input.path();
  if (format == FileFormat::kNpz && input.plain()) return read_npz(path);
  NamedRows arrays;
  located(path, [&] {
    if (format == FileFormat::kPicture) fail("it is a picture, not an array");
    if (format == FileFormat::kSound) fail("it is a sound, not an array");
    if (format == FileFormat::kNpz || format == FileFormat::kSafetensors) {
      if (!input.plain()) fail("it must be a plain file, not a pipe or a gzip file");
      arrays = read_safetensors(path);
    } else if (format == FileFormat::kNpy) {
      const auto read = [&](void* buffer, size_t size) { return input.read(buffer, size); };
      arrays.emplace_back("", read_npy(read, input.plain() ? path : ""));
    } else {
      arrays.emplace_back("", format == FileFormat::kNd4j ? read_nd4j(input) : read_idx(input));
    }
  });
  return arrays;
}

LazyArrays open_arrays(InputFile& input) {
  if (format_of(input) != FileFormat::kNpz || !input.plain()) return as_lazy(read_arrays(input));
  LazyArrays arrays;
  located(input.path(), [&] { arrays = open_npz(input.path()); });
  return arrays;
}

LazyArrays as_lazy(const NamedRows& arrays) {
  LazyArrays lazy;
  for (const auto& entry : arrays)
    lazy.emplace_back(entry.first, [rows = entry.second] { return rows; });
  return lazy;
}

NamedRows read_safetensors(const std::string& path, Metadata* metadata) {
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path));
  const RowReader first = RowReader::in_file(path, 0, DType::kInt64, {});
  const int64_t header_size = size < 8 ? -1 : first.all().as<int64_t>()[0];
  if (header_size < 0 || header_size > size - 8) fail("it is truncated in its header");
  constexpr int64_t kLargestHeader = 100'000'000;  // The format's own limit.
  if (header_size > kLargestHeader) fail("its header is longer than {} bytes", kLargestHeader);
  // All share one descriptor, since there may be thousands.
  const Array text = first.at(8, DType::kUInt8, {header_size}).all();
  const Json header = Json::parse({text.as<char>(), text.byte_size()});
  const int64_t start = 8 + header_size;
  std::vector<std::pair<int64_t, int64_t>> spans;
  NamedRows arrays;
  for (const auto& [name, entry] : header.members()) {
    if (name == "__metadata__") {
      for (const auto& [key, value] : entry.members()) {
        if (metadata != nullptr) (*metadata)[key] = value.text();
      }
      continue;
    }
    const std::string& code = entry["dtype"].text();
    const auto* type = std::ranges::find(kSafetensorsTypes, code, &NamedType::first);
    if (type == std::end(kSafetensorsTypes)) fail("\"{}\" has the unsupported type {}", name, code);
    const Dims shape = entry["shape"].integers();
    const std::vector<int64_t> span = entry["data_offsets"].integers();
    if (std::ranges::any_of(shape, [](int64_t length) { return length < 0; }) || span.size() != 2 ||
        span[0] < 0 || span[1] < span[0] || span[1] - span[0] != byte_count(type->second, shape)) {
      fail("the offsets of \"{}\" do not fit its shape", name);
    }
    if (span[1] > size - start) check_length(size - start, span[1]);
    spans.emplace_back(span[0], span[1]);
    arrays.emplace_back(name, first.at(start + span[0], type->second, shape));
  }
  // Arrays that shared their bytes would let a small file stand for any amount of memory.
  std::ranges::sort(spans);
  int64_t end = 0;
  for (const auto& span : spans) {
    if (span.first != end) fail("its arrays overlap, or leave a gap");
    end = span.second;
  }
  check_length(size - start, end);
  std::ranges::sort(arrays, {}, &NamedRows::value_type::first);
  return arrays;
}

void write_safetensors(platform::AtomicFile& file, const ArrayList& arrays,
                       const Metadata& metadata) {
  Json::Members header;
  if (!metadata.empty()) {
    header.emplace_back("__metadata__", Json::Members(metadata.begin(), metadata.end()));
  }
  size_t offset = 0;
  for (const auto& [name, array] : arrays) {
    const auto* type = std::ranges::find(kSafetensorsTypes, array.dtype, &NamedType::second);
    if (type == std::end(kSafetensorsTypes)) {
      fail("safetensors cannot hold \"{}\", which is {}", name, describe(array));
    }
    const Json::List span{offset, offset + array.byte_size()};
    header.emplace_back(name, Json::object({{"dtype", type->first},
                                            {"shape", array.shape.to_vector()},
                                            {"data_offsets", span}}));
    offset += array.byte_size();
  }
  std::string text = Json(header).dump();
  text.resize(round_up(std::ssize(text), 8), ' ');
  const std::uint64_t size = text.size();
  file.write({reinterpret_cast<const char*>(&size), sizeof(size)});
  file.write(text);
  for (const auto& entry : arrays) {
    const Array flat = contiguous(entry.second);
    file.write({flat.as<char>(), flat.byte_size()});
  }
}

std::string extension_of(const std::string& path) {
  return fold_case(std::filesystem::path(path).extension().string());
}

void write_arrays(const std::string& path, const ArrayList& arrays) {
  const std::string extension = extension_of(path);
  located(path, [&] {
    for (auto entry = arrays.begin(); entry != arrays.end(); ++entry) {
      if (std::ranges::find(arrays, entry->first, &ArrayList::value_type::first) != entry) {
        fail("two arrays are named \"{}\"", entry->first);
      }
    }
    if (extension == ".npz") return platform::write_file(path, npz_bytes(arrays));
    const bool is_npy = extension == ".npy";
    if ((is_npy || extension == ".bin") && arrays.size() != 1)
      fail("a {} file holds one array, not {}; use .npz", extension, arrays.size());
    if (extension == ".bin") return platform::write_file(path, nd4j_bytes(arrays[0].second));
    if (!is_npy && extension != ".safetensors")
      fail("the name must end in .npy, .npz, .safetensors or .bin");
    platform::AtomicFile file(path);
    if (is_npy) {
      write_npy(arrays[0].second, [&](std::string_view bytes) { file.write(bytes); });
    } else {
      write_safetensors(file, arrays);
    }
    file.commit();
  });
}

}  // namespace data

NamedArrays load_arrays(const std::filesystem::path& path) {
  data::InputFile input(path);
  NamedArrays arrays;
  for (const auto& [name, rows] : data::read_arrays(input)) {
    arrays.emplace_back(name, ir::wrap(rows.all()));
  }
  return arrays;
}

void save_arrays(const std::filesystem::path& path, const NamedArrays& arrays) {
  data::ArrayList list;
  for (const auto& [name, tensor] : arrays) list.emplace_back(name, ir::array_of(tensor));
  data::write_arrays(path, list);
}

}  // namespace pullback
