#include "formats/tensorflow/bundle.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <tuple>

#include "data/storage.h"
#include "formats/tensorflow/tensors.h"
#include "platform/paths.h"
#include "tensor/fail.h"
#include "tensor/mapped_array.h"

namespace pullback::tensorflow {
namespace {

using protobuf::Builder;
using protobuf::Field;
using protobuf::Message;

constexpr int64_t kWholeAxis = -1;

struct Extent {
  int64_t start = 0;
  int64_t length = kWholeAxis;
};

using TensorSlice = std::vector<Extent>;

TensorSlice read_slice(const Message& proto) {
  TensorSlice slice;
  for (const Field& axis : proto) {
    Extent& extent = slice.emplace_back();
    for (const Field& field : axis.message()) {
      if (field.number() == 1) extent.start = field.integer();
      if (field.number() == 2) extent.length = field.integer();
    }
  }
  return slice;
}

/// The last word of `text` has "start,length" or "-" for each axis, with colons between.
TensorSlice parse_slice(std::string_view text) {
  TensorSlice slice;
  const char* end = text.data() + text.size();
  const char* next = text.data() + (text.rfind(' ') + 1);
  const auto number = [&](int64_t& value) {
    const auto parsed = std::from_chars(next, end, value);
    if (parsed.ec != std::errc()) fail("\"{}\" does not describe a slice", text);
    next = parsed.ptr == end ? end : parsed.ptr + 1;
  };
  while (next < end) {
    Extent& extent = slice.emplace_back();
    if (*next == '-') {
      next += std::min<std::ptrdiff_t>(2, end - next);
    } else {
      number(extent.start);
      number(extent.length);
    }
  }
  return slice;
}

Array part_of(Array whole, const TensorSlice& slice) {
  if (slice.size() != whole.rank()) fail("a slice has not the rank of its tensor");
  for (size_t axis = 0; axis < slice.size(); ++axis) {
    const Extent& extent = slice[axis];
    if (extent.length == kWholeAxis) continue;
    if (extent.start < 0 || extent.length < 0 || extent.length > whole.shape[axis] - extent.start) {
      fail("a slice lies outside its tensor");
    }
    whole = whole.narrowed(axis, extent.start, extent.length);
  }
  return whole;
}

/// A signed number in TensorFlow's ordered code: big-endian, with its first bits inverted, one for
/// each byte that it takes.
void append_ordered(std::string& key, int64_t value) {
  const auto magnitude = static_cast<std::uint64_t>(value < 0 ? ~value : value);
  const int bytes = static_cast<int>(std::bit_width(magnitude)) / 7 + 1;
  for (int i = 0; i < bytes; ++i) {
    const int header_bits = std::clamp(bytes - 8 * i, 0, 8);
    key += static_cast<char>(value >> std::min(8 * (bytes - 1 - i), 63) ^ 0xFF00 >> header_bits);
  }
}

/// The key under which one slice of a tensor is stored.
std::string slice_key(const std::string& name, const TensorSlice& slice) {
  std::string key(1, '\0');
  for (const char c : name) {
    key += c;
    if (c == '\0' || c == '\xFF') key += static_cast<char>(~c);
  }
  key += {'\0', '\1', slice.empty() ? '\0' : '\1'};
  if (!slice.empty()) key += static_cast<char>(slice.size());
  for (const Extent& extent : slice) {
    append_ordered(key, extent.start);
    append_ordered(key, extent.length);
  }
  return key;
}

std::string shard_path(const std::string& prefix, size_t shard, size_t count) {
  return fmt::format("{}.data-{:05}-of-{:05}", prefix, shard, count);
}

void verify(std::string_view bytes, std::uint32_t checksum) {
  if (masked_checksum(bytes) != checksum) fail("the data does not match its checksum");
}

/// Strings are stored as their lengths, a checksum of those, and their text. The entry's checksum
/// takes the lengths as 32-bit numbers.
Array read_strings(std::string_view bytes, const Dims& shape, std::uint32_t checksum) {
  std::vector<std::uint64_t> lengths;
  std::string checked;
  for (int64_t i = product(shape); i > 0; --i) {
    append_fixed32(checked, static_cast<std::uint32_t>(lengths.emplace_back(take_varint(bytes))));
  }
  verify(checked.append(bytes), checksum);
  take_bytes(bytes, sizeof(checksum));
  std::vector<std::string> strings;
  for (const std::uint64_t length : lengths) strings.emplace_back(take_bytes(bytes, length));
  return Array::from_strings(std::move(strings), shape);
}

}  // namespace

/// A `BundleEntryProto`. One with slices has no data of its own.
struct Bundle::BundleEntry {
  enum Number : std::uint8_t { kDType = 1, kShape, kShard, kOffset, kSize, kChecksum, kSlices };

  std::string key;
  int64_t data_type = 0;
  Dims shape;
  std::uint64_t shard = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint32_t checksum = 0;
  std::vector<TensorSlice> slices;

  [[nodiscard]] std::string encode() const {
    return Builder()
        .integer(kDType, data_type)
        .message(kShape, encode_shape(shape))
        .integer(kShard, static_cast<int64_t>(shard))
        .integer(kOffset, static_cast<int64_t>(offset))
        .integer(kSize, static_cast<int64_t>(size))
        .fixed32(kChecksum, checksum)
        .to_string();
  }
};

Bundle::Bundle(const std::filesystem::path& graph, std::string prefix, bool in_place)
    : prefix_(std::move(prefix)) {
  const auto file = platform::MappedFile::open(platform::companion(graph, prefix_ + ".index"));
  size_t shard_count = 0;
  data::located(file->path(), [&] {
    index_ = read_table(file->bytes());
    if (!contains("")) fail("the index has no header");
    for (const Field& field : Message(index_.at(""))) {
      if (field.number() == 1) shard_count = static_cast<size_t>(field.integer());
      if (field.number() == 2 && field.flag()) fail("big-endian checkpoints are not supported");
    }
  });
  for (size_t shard = 0; shard < shard_count; ++shard) {
    shards_.push_back(platform::MappedFile::open(
        platform::companion(graph, shard_path(prefix_, shard, shard_count)), in_place));
  }
}

std::vector<std::filesystem::path> Bundle::files(const std::string& prefix) const {
  std::vector<std::filesystem::path> paths;
  for (size_t shard = 0; shard < shards_.size(); ++shard) {
    paths.emplace_back(shard_path(prefix, shard, shards_.size()));
  }
  paths.emplace_back(prefix + ".index");
  return paths;
}

Bundle::BundleEntry Bundle::entry(const std::string& key) const {
  if (key.empty() || !contains(key)) fail("it is not in the checkpoint");
  BundleEntry entry{key};
  for (const Field& field : Message(index_.at(key))) {
    const auto number = field.number();
    if (number == BundleEntry::kDType) entry.data_type = field.integer();
    if (number == BundleEntry::kShape) entry.shape = read_known_shape(field.message());
    if (number == BundleEntry::kShard) entry.shard = static_cast<std::uint64_t>(field.integer());
    if (number == BundleEntry::kOffset) entry.offset = static_cast<std::uint64_t>(field.integer());
    if (number == BundleEntry::kSize) entry.size = static_cast<std::uint64_t>(field.integer());
    if (number == BundleEntry::kChecksum) entry.checksum = field.fixed32();
    if (number == BundleEntry::kSlices) entry.slices.push_back(read_slice(field.message()));
  }
  return entry;
}

std::uint32_t Bundle::checksum(const std::string& key) const { return entry(key).checksum; }

std::string_view Bundle::stored_bytes(const BundleEntry& entry) const {
  if (entry.shard >= shards_.size()) fail("the checkpoint has no shard {}", entry.shard);
  std::string_view rest = shards_[entry.shard]->bytes();
  take_bytes(rest, entry.offset);
  return take_bytes(rest, entry.size);
}

Array Bundle::read_stored(const BundleEntry& entry) const {
  const std::string_view bytes = stored_bytes(entry);
  const DType dtype = to_dtype(entry.data_type);
  if (dtype == DType::kString) return read_strings(bytes, entry.shape, entry.checksum);
  verify(bytes, entry.checksum);
  Array array = view_bytes(bytes, dtype, entry.shape, shards_[entry.shard]);
  release_pages(array);
  return array;
}

Array Bundle::read_whole(const std::string& key) const {
  const BundleEntry whole = entry(key);
  if (whole.slices.empty()) return read_stored(whole);
  std::vector<Array> parts;
  int64_t count = 0;
  for (const TensorSlice& slice : whole.slices) {
    count += parts.emplace_back(read_stored(entry(slice_key(key, slice)))).size();
  }
  if (count != product(whole.shape)) fail("its slices do not add up to its shape");
  Array array = Array::zeros(to_dtype(whole.data_type), whole.shape);
  const Array covered = Array::zeros(DType::kUInt8, whole.shape);
  for (size_t i = 0; i < parts.size(); ++i) {
    const Array place = part_of(array, whole.slices[i]);
    if (place.shape != parts[i].shape || place.dtype != parts[i].dtype) {
      fail("a slice is {}, not {}", describe(parts[i]), describe(place));
    }
    copy(parts[i], place);
    copy(Array::scalar(1, DType::kUInt8), part_of(covered, whole.slices[i]));
  }
  if (bytes_of(covered).find('\0') != std::string_view::npos) fail("its slices overlap");
  if (array.dtype == DType::kString) own_strings(array);
  return array;
}

Array Bundle::read(const CheckpointKey& place) const {
  try {
    if (place.slice.empty()) return read_whole(place.key);
    const TensorSlice slice = parse_slice(place.slice);
    const std::string key = slice_key(place.key, slice);
    return contains(key) ? read_stored(entry(key)) : clone(part_of(read_whole(place.key), slice));
  } catch (const Unsupported&) {
    throw;
  } catch (const Error& error) {
    fail("{}: tensor \"{}\": {}", prefix_, place.key, error.what());
  }
}

std::map<std::string, Array> Bundle::apply(
    const std::vector<std::pair<CheckpointKey, Array>>& changed) const {
  std::map<std::string, Array> wholes;
  for (const auto& [place, value] : changed) {
    Array& whole = wholes[place.key];
    if (place.slice.empty()) {
      whole = value;
    } else {
      if (!whole.defined()) whole = clone(read({place.key}));
      copy(value, part_of(whole, parse_slice(place.slice)));
    }
  }
  std::map<std::string, Array> stored;
  for (const auto& [key, whole] : wholes) {
    const BundleEntry old = entry(key);
    if (old.slices.empty()) {
      stored[key] = whole;
    } else if (whole.shape != old.shape) {
      fail("\"{}\" is stored in slices, so its shape cannot change", key);
    }
    for (const TensorSlice& slice : old.slices)
      stored[slice_key(key, slice)] = part_of(whole, slice);
  }
  return stored;
}

void Bundle::write(const std::string& prefix,
                   const std::vector<std::pair<CheckpointKey, Array>>& changed,
                   platform::FileSet& set) const {
  const std::map<std::string, Array> replacements = apply(changed);
  std::vector<BundleEntry> entries;
  for (const auto& indexed : index_) {
    if (!indexed.first.empty()) entries.push_back(entry(indexed.first));
  }
  std::erase_if(entries, [](const BundleEntry& whole) { return !whole.slices.empty(); });
  std::ranges::sort(entries, {}, [](const BundleEntry& e) { return std::tie(e.shard, e.offset); });

  SSTable index = index_;
  const auto append = [&](platform::AtomicFile& file, BundleEntry& stored) {
    std::string_view bytes = stored_bytes(stored);
    Array value;
    if (const auto found = replacements.find(stored.key); found != replacements.end()) {
      value = clone(found->second, to_dtype(stored.data_type));
      bytes = bytes_of(value);
      stored.shape = value.shape;
      stored.size = bytes.size();
      stored.checksum = masked_checksum(bytes);
    }
    stored.offset = file.size();
    file.write(bytes);
    index[stored.key] = stored.encode();
  };
  const std::vector<std::filesystem::path> paths = files(prefix);
  auto next = entries.begin();
  for (size_t shard = 0; shard < shards_.size(); ++shard) {
    const auto fill = [&](platform::AtomicFile& file) {
      for (; next != entries.end() && next->shard == shard; ++next) append(file, *next);
    };
    set.write(paths[shard], fill);
  }
  if (next != entries.end()) fail("{}: the checkpoint has no shard {}", prefix_, next->shard);
  set.write(paths.back(), [&](platform::AtomicFile& file) { file.write(encode_table(index)); });
}

}  // namespace pullback::tensorflow
