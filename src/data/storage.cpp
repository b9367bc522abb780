#include "data/storage.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "tensor/budget.h"
#include "tensor/fail.h"
#include "tensor/mapped_file.h"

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

class OpenFile {
 public:
  OpenFile(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {
    if (descriptor < 0) fail("{}: cannot open it: {}", name_, std::strerror(errno));
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor_); }

  void read(std::byte* buffer, int64_t size, int64_t offset) const {
    for (int64_t done = 0; done < size;) {
      const ssize_t count = pread(descriptor_, buffer + done, size - done, offset + done);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) {
        fail("{}: cannot read it: {}", name_, count == 0 ? "it has shrunk" : std::strerror(errno));
      }
      done += count;
    }
  }

  void append(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) {
        fail("cannot write {}: {}; TMPDIR chooses its folder", name_, std::strerror(errno));
      }
      bytes.remove_prefix(count);
    }
  }

 private:
  int descriptor_;
  std::string name_;
};

void located(const std::string& place, FunctionRef<void()> work) {
  try {
    work();
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(place + ':')) throw;
    fail("{}: {}", place, error.what());
  }
}

Input::Input(std::string path) : path_(std::move(path)) {
  struct stat status {};
  const bool found = stat(path_.c_str(), &status) == 0;
  if (found && S_ISDIR(status.st_mode)) fail("{}: it is a folder, not a file", path_);
  file_ = found ? gzopen(path_.c_str(), "rbe") : nullptr;
  if (file_ == nullptr) fail("{}: cannot open it: {}", path_, std::strerror(errno));
  gzbuffer(file_, 1 << 16);
  try {
    start_.resize(256);
    start_.resize(read_on(start_.data(), start_.size()));
  } catch (...) {
    gzclose(file_);
    throw;
  }
  plain_ = S_ISREG(status.st_mode) && gzdirect(file_) == 1;
}

Input::Input(std::string path, std::string bytes)
    : path_(std::move(path)), plain_(true), start_(std::move(bytes)) {}

Input::~Input() { gzclose(file_); }

size_t Input::read_on(char* buffer, size_t size) {
  if (file_ == nullptr) return 0;
  const size_t count = gzfread(buffer, 1, size, file_);
  int code = Z_OK;
  gzerror(file_, &code);
  if (code == Z_ERRNO) fail("{}: cannot read it: {}", path_, std::strerror(errno));
  if (code != Z_OK)
    fail("{}: its gzip data is {}", path_, code == Z_BUF_ERROR ? "truncated" : "damaged");
  return count;
}

size_t Input::read(void* buffer, size_t size) {
  const size_t early = start_.copy(static_cast<char*>(buffer), size, taken_);
  taken_ += early;
  return early + read_on(static_cast<char*>(buffer) + early, size - early);
}

Rows::Rows(const Array& array)
    : dtype(array.dtype), shape(array.shape), array_(contiguous(array)) {}

Rows::Rows(std::shared_ptr<OpenFile> file, int64_t offset, DType dtype, Dims shape)
    : dtype(dtype), shape(std::move(shape)), file_(std::move(file)), offset_(offset) {}

Rows Rows::in_file(const std::string& path, int64_t offset, DType dtype, Dims shape) {
  return {std::make_shared<OpenFile>(open(path.c_str(), O_RDONLY | O_CLOEXEC), path), offset, dtype,
          std::move(shape)};
}

int64_t Rows::row_count() const {
  if (shape.empty()) fail("an array without axes has no rows");
  return shape[0];
}

int64_t Rows::row_bytes() const { return byte_count(dtype, shape.sub(1)); }

Array Rows::gather(std::span<const int64_t> rows) const {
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

Array Rows::all() const {
  if (!file_) return array_;
  Array result = Array::empty(dtype, shape);
  file_->read(result.data, byte_count(dtype, shape), offset_);
  return with_plain_bools(std::move(result));
}

void Rows::scan(FunctionRef<void(const Array&, int64_t)> visit) const {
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
  if (!file_) {
    const std::string folder = temporary_folder();
    std::string name = folder + "/pullback-XXXXXX";
    const int descriptor = mkostemp(name.data(), O_CLOEXEC);
    file_ = std::make_shared<OpenFile>(descriptor, "a temporary file in " + folder);
    unlink(name.c_str());
  }
  file_->append(buffer_);
  buffer_.clear();
}

Rows RowWriter::finish(DType dtype, Dims shape) {
  if (file_) spill();
  const std::string bytes = std::exchange(buffer_, {});
  if (file_) return {std::move(file_), 0, dtype, std::move(shape)};
  return Rows(with_plain_bools(Array::from(bytes.data(), dtype, shape)));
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
