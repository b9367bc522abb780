#include "data/storage.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <numeric>

#include "platform/file_error.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

/// Makes each bool of a new array 0 or 1. In a file any other byte is true too.
Array with_plain_bools(Array array) {
  if (array.dtype != DType::kBool) return array;
  for (std::uint8_t& byte : std::span(array.as<std::uint8_t>(), array.byte_size())) {
    byte = byte != 0 ? 1 : 0;
  }
  return array;
}

}  // namespace

void located(const std::string& place, FunctionRef<void()> work) {
  try {
    work();
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    const auto* placed = dynamic_cast<const platform::FileError*>(&error);
    if (placed != nullptr && placed->place() == place) throw;
    std::throw_with_nested(platform::FileError(place, error.what()));
  }
}

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path_, ignored);
  if (is_directory(status)) platform::fail_at(path_, "it is a folder, not a file");
  file_ = gzopen(path_.c_str(), "rbe");
  if (file_ == nullptr) platform::fail_at(path_, "cannot open it", errno);
  gzbuffer(file_, 1 << 16);
  try {
    start_.resize(256);
    start_.resize(read_on(start_.data(), start_.size()));
  } catch (...) {
    gzclose(file_);
    throw;
  }
  plain_ = is_regular_file(status) && gzdirect(file_) == 1;
}

InputFile::InputFile(std::string path, std::string bytes)
    : path_(std::move(path)), plain_(true), start_(std::move(bytes)) {}

InputFile::~InputFile() { gzclose(file_); }

size_t InputFile::read_on(char* buffer, size_t size) {
  if (file_ == nullptr) return 0;
  const size_t count = gzfread(buffer, 1, size, file_);
  int code = Z_OK;
  gzerror(file_, &code);
  if (code == Z_ERRNO) platform::fail_at(path_, "cannot read it", errno);
  if (code == Z_BUF_ERROR) platform::fail_at(path_, "its gzip data is truncated");
  if (code != Z_OK) platform::fail_at(path_, "its gzip data is damaged");
  return count;
}

size_t InputFile::read(void* buffer, size_t size) {
  const size_t early = start_.copy(static_cast<char*>(buffer), size, taken_);
  taken_ += early;
  return early + read_on(static_cast<char*>(buffer) + early, size - early);
}

RowReader::RowReader(const Array& array)
    : dtype(array.dtype), shape(array.shape), array_(contiguous(array)) {}

RowReader::RowReader(std::shared_ptr<platform::OpenFile> file, int64_t offset, DType dtype,
                     Dims shape)
    : dtype(dtype), shape(std::move(shape)), file_(std::move(file)), offset_(offset) {}

RowReader RowReader::in_file(const std::string& path, int64_t offset, DType dtype, Dims shape) {
  return {std::make_shared<platform::OpenFile>(path), offset, dtype, std::move(shape)};
}

int64_t RowReader::row_count() const {
  if (shape.empty()) fail("an array without axes has no rows");
  return shape[0];
}

int64_t RowReader::row_bytes() const { return byte_count(dtype, shape.sub(1)); }

Array RowReader::gather(std::span<const int64_t> rows) const {
  for (const int64_t row : rows) {
    if (row < 0 || row >= row_count()) fail("there is no row {} among {}", row, row_count());
  }
  Array result = Array::empty(dtype, join({std::ssize(rows)}, shape.sub(1)));
  const int64_t width = row_bytes();
  for (int64_t first = 0, last = 0; first < std::ssize(rows); first = last) {
    while (++last < std::ssize(rows) && rows[last] == rows[last - 1] + 1) {
    }
    std::byte* to = result.data + first * width;
    if (file_) {
      file_->read(to, (last - first) * width, offset_ + rows[first] * width);
    } else {
      std::memcpy(to, array_.data + rows[first] * width, (last - first) * width);
    }
  }
  if (dtype == DType::kString) own_strings(result);
  return with_plain_bools(std::move(result));
}

Array RowReader::range(int64_t first, int64_t count) const {
  if (!file_) return array_.narrowed(0, first, count);
  return at(offset_ + first * row_bytes(), dtype, join({count}, shape.sub(1))).all();
}

Array RowReader::all() const {
  if (!file_) return array_;
  Array result = Array::empty(dtype, shape);
  file_->read(result.data, byte_count(dtype, shape), offset_);
  return with_plain_bools(std::move(result));
}

void RowReader::scan(FunctionRef<void(const Array&, int64_t)> visit) const {
  if (row_bytes() == 0) return;  // A file of a few bytes may declare billions of such rows.
  const int64_t step = 1 + (1 << 20) / std::max<int64_t>(row_bytes(), 16);
  for (int64_t first = 0; first < row_count(); first += step) {
    std::vector<int64_t> rows(std::min(step, row_count() - first));
    std::iota(rows.begin(), rows.end(), first);
    visit(gather(rows), first);
  }
}

void RowWriter::append(const void* data, size_t size) {
  constexpr size_t kMostInMemory = 1 << 19;
  buffer_.append(static_cast<const char*>(data), size);
  if (buffer_.size() >= kMostInMemory) spill();
}

void RowWriter::append_all(FunctionRef<size_t(void*, size_t)> read, int64_t size) {
  require_within(Limit::kUnpacked, size);
  std::vector<char> block(1 << 18);
  int64_t done = 0;
  while (const size_t count = done > size ? 0 : read(block.data(), block.size())) {
    append(block.data(), count);
    done += static_cast<int64_t>(count);
  }
  check_length(done, size);
}

void RowWriter::spill() {
  if (!file_) file_ = std::make_shared<platform::OpenFile>();
  file_->append(buffer_);
  buffer_.clear();
}

RowReader RowWriter::finish(DType dtype, Dims shape) {
  if (file_) spill();
  const std::string bytes = std::exchange(buffer_, {});
  if (file_) return {std::move(file_), 0, dtype, std::move(shape)};
  return RowReader(with_plain_bools(Array::from(bytes.data(), dtype, shape)));
}

int64_t byte_count(DType dtype, const Dims& shape) {
  require_within(Limit::kRank, std::ssize(shape));
  return product(join(shape, {static_cast<int64_t>(item_size(dtype))}));
}

void check_length(int64_t found, int64_t declared) {
  if (found < declared) fail("it is truncated: {} of {} bytes of data are there", found, declared);
  if (found > declared) fail("it has more than the {} bytes of data that it declares", declared);
}

}  // namespace pullback::data
