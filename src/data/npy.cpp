// NumPy's formats, after its NEP 1. An .npz is a zip of .npy files.
#include <zip.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <set>

#include "data/lazy_arrays.h"
#include "data/text.h"
#include "data/zip_archive.h"
#include "tensor/budget.h"
#include "tensor/fail.h"
#include "tensor/layout.h"

namespace pullback::data {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr std::pair<std::string_view, DType> kCodes[] = {
    {"b1", DType::kBool},    {"i1", DType::kInt8},    {"i2", DType::kInt16},
    {"i4", DType::kInt32},   {"i8", DType::kInt64},   {"u1", DType::kUInt8},
    {"u2", DType::kUInt16},  {"u4", DType::kUInt32},  {"u8", DType::kUInt64},
    {"f2", DType::kFloat16}, {"f4", DType::kFloat32}, {"f8", DType::kFloat64}};

struct Header {
  DType dtype = DType::kUInt8;  ///< For text, that of its characters.
  std::optional<int64_t> text_length;
  bool big_endian = false;
  bool column_major = false;
  Dims shape;
};

/// What follows a key of the header, which is a Python dict.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) fail("its header lacks \"{}\"", key);
  return trim(header.substr(colon + 1));
}

int64_t length_from(std::string_view text) {
  if (text.ends_with('L')) text.remove_suffix(1);  // Python 2 wrote that.
  int64_t length = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, length).ptr != end || length < 0) {
    fail("its header gives the length \"{}\"", text);
  }
  return length;
}

void parse_type(std::string_view quoted, Header& header) {
  if (quoted.starts_with('[')) fail("it holds records; save each field as an array of its own");
  if (quoted.size() < 4) fail("its header is damaged");
  header.big_endian = quoted[1] == '>';
  const std::string_view code = quoted.substr(2, quoted.find(quoted[0], 1) - 2);
  if (code.starts_with('O')) {
    fail("it holds pickled objects, which are never loaded; save an array of numbers or strings");
  }
  if (code.starts_with('S') || code.starts_with('U')) {
    header.dtype = code.starts_with('S') ? DType::kUInt8 : DType::kUInt32;
    header.text_length = length_from(code.substr(1));
    if (header.text_length == 0) fail("its strings have no length");
    return;
  }
  const auto* found = std::ranges::find(kCodes, code, &std::pair<std::string_view, DType>::first);
  if (found == std::end(kCodes)) fail("arrays of NumPy's type \"{}\" are not supported", code);
  header.dtype = found->second;
}

Header parse_header(std::string_view text) {
  Header header;
  parse_type(value_of(text, "descr"), header);
  header.column_major = value_of(text, "fortran_order").starts_with("True");
  const std::string_view shape = value_of(text, "shape");
  if (!shape.starts_with('(')) fail("its header is damaged");
  for (const std::string& length : split(shape.substr(1, shape.find(')') - 1), ',')) {
    if (!length.empty()) header.shape.push_back(length_from(length));
  }
  return header;
}

/// Strings from characters along the last axis, which are padded with zeros.
Array decode_strings(const Array& characters) {
  const int64_t length = characters.shape.back();
  const Array points = clone(characters, DType::kInt32);
  const auto count = static_cast<size_t>(characters.size() / length);
  MemoryBudget::require_room(count * sizeof(std::string));
  std::vector<std::string> texts(count);
  for (int64_t i = 0; i < points.size(); ++i) {
    const std::int32_t point = points.as<std::int32_t>()[i];
    if (characters.dtype == DType::kUInt8) {
      texts[i / length] += static_cast<char>(point);
    } else {
      if (point < 0 || point > 0x10ffff) fail("its text has the code point {:#x}", point);
      append_utf8(texts[i / length], point);
    }
  }
  for (std::string& text : texts) text.erase(text.find_last_not_of('\0') + 1);
  return Array::from_strings(std::move(texts), characters.shape.sub(0, characters.rank() - 1));
}

/// The type code and data of strings: characters if all are UTF-8, and otherwise bytes.
std::pair<std::string, Array> encode_strings(const Array& array) {
  std::vector<std::string> texts = array.to_strings();
  const bool unicode = std::ranges::all_of(texts, is_utf8);
  const size_t unit = unicode ? sizeof(char32_t) : 1;
  size_t width = unit;
  for (std::string& text : texts) {
    if (unicode) {
      const std::u32string points = code_points(text);
      text.assign(reinterpret_cast<const char*>(points.data()), points.size() * unit);
    }
    width = std::max(width, text.size());
  }
  std::string bytes;
  for (const std::string& text : texts) bytes.append(text).append(width - text.size(), '\0');
  return {fmt::format("{}{}", unicode ? "<U" : "|S", width / unit),
          Array::from(bytes.data(), DType::kUInt8, {std::ssize(bytes)})};
}

std::pair<std::string, Array> encode_numbers(const Array& array) {
  const auto* found =
      std::ranges::find(kCodes, array.dtype, &std::pair<std::string_view, DType>::second);
  // What NumPy lacks is written as a type that holds all of its values.
  if (found == std::end(kCodes)) {
    return encode_numbers(clone(array, is_float(array.dtype) ? DType::kFloat32 : DType::kInt8));
  }
  return {fmt::format("{}{}", item_size(array.dtype) == 1 ? '|' : '<', found->first),
          contiguous(array)};
}

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

RowReader read_member(zip_t* archive, zip_int64_t index) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive, index, 0),
                                                                zip_fclose);
  if (!file) fail("cannot read it: {}", zip_strerror(archive));
  return read_npy([&](void* buffer, size_t size) {
    const zip_int64_t count = zip_fread(file.get(), buffer, size);
    if (count < 0) fail("it is damaged: {}", zip_file_strerror(file.get()));
    return static_cast<size_t>(count);
  });
}

}  // namespace

void swap_bytes(const Array& array, size_t width) {
  for (std::byte* at = array.data; at < array.data + array.byte_size(); at += width) {
    std::reverse(at, at + width);
  }
}

RowReader read_npy(FunctionRef<size_t(void*, size_t)> read, const std::string& path) {
  int64_t offset = 0;
  const auto take = [&](size_t size) {
    std::string bytes(size, '\0');
    if (read(bytes.data(), size) != size) fail("it is truncated in its header");
    offset += static_cast<int64_t>(size);
    return bytes;
  };
  const std::string start = take(kMagic.size() + 2);
  if (!start.starts_with(kMagic)) fail("it is not a NumPy array");
  const int version = start[kMagic.size()];
  if (version < 1 || version > 3) fail("version {} of NumPy's format is not supported", version);
  std::uint32_t header_size = 0;
  const std::string size_bytes = take(version == 1 ? 2 : 4);
  std::memcpy(&header_size, size_bytes.data(), size_bytes.size());
  if (header_size > (1 << 20)) fail("its header is damaged");
  const Header header = parse_header(take(header_size));

  Dims stored = header.shape;
  if (header.column_major) std::ranges::reverse(stored);
  if (header.text_length) stored.push_back(*header.text_length);
  const int64_t size = byte_count(header.dtype, stored);
  RowReader rows;
  if (path.empty()) {
    RowWriter writer;
    writer.append_all(read, size);
    rows = writer.finish(header.dtype, stored);
  } else {
    check_length(static_cast<int64_t>(std::filesystem::file_size(path)) - offset, size);
    rows = RowReader::in_file(path, offset, header.dtype, stored);
  }
  if (!header.big_endian && !header.column_major && !header.text_length) return rows;

  Array array = rows.all();
  if (header.big_endian) swap_bytes(array, item_size(array.dtype));
  if (header.text_length) array = decode_strings(array);
  Dims axes = iota(array.rank());
  if (header.column_major) std::ranges::reverse(axes);
  return RowReader(array.transposed(axes));
}

LazyArrays open_npz(const std::string& path) {
  const std::shared_ptr<zip_t> archive =
      Archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) fail("the zip archive is truncated or damaged");
  LazyArrays arrays;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    const char* raw_name = zip_get_name(archive.get(), i, 0);
    const std::string name = raw_name == nullptr ? "" : raw_name;
    if (name.starts_with("xl/")) fail("it is a binary Excel workbook; save it as .xlsx or CSV");
    if (name.ends_with(".pkl")) fail("it is a PyTorch pickle; save the tensors with numpy.savez");
    if (!name.ends_with(".npy") || name.starts_with("__MACOSX/")) continue;
    arrays.emplace_back(name.substr(0, name.size() - 4), [=] {
      RowReader rows;
      located(path + ": " + name, [&] { rows = read_member(archive.get(), i); });
      return rows;
    });
  }
  if (arrays.empty()) fail("it is a zip archive without NumPy arrays; unpack it first");
  return arrays;
}

NamedRows read_npz(const std::string& path) {
  LazyArrays members;
  located(path, [&] { members = open_npz(path); });
  NamedRows arrays;
  for (const auto& [name, read] : members) arrays.emplace_back(name, read());
  return arrays;
}

void write_npy(const Array& array, FunctionRef<void(std::string_view)> write) {
  const auto [code, data] =
      array.dtype == DType::kString ? encode_strings(array) : encode_numbers(array);
  std::string lengths;
  for (const int64_t length : array.shape) lengths += fmt::format("{},", length);
  std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({})}}", code, lengths);
  constexpr int64_t kPreamble = 10;
  header.resize(round_up(kPreamble + std::ssize(header) + 1, 64) - kPreamble - 1, ' ');
  header += '\n';
  const char sizes[] = {1, 0, static_cast<char>(header.size()),
                        static_cast<char>(header.size() >> 8)};
  write(std::string(kMagic).append(sizes, sizeof(sizes)) + header);
  write({data.as<char>(), data.byte_size()});
}

std::string npz_bytes(const ArrayList& arrays) {
  std::vector<std::pair<std::string, std::string>> members;
  std::set<std::string_view> names;
  for (const auto& [name, array] : arrays) {
    if (!names.insert(name).second) fail("cannot add \"{}\": an array has that name already", name);
    std::string& bytes = members.emplace_back(name + ".npy", "").second;
    write_npy(array, [&](std::string_view piece) { bytes += piece; });
  }
  return zip_bytes(members);
}

}  // namespace pullback::data
