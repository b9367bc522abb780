// The program `pullback-hdf5`, which records.h describes. It is no part of the library. It lives
// for one file, so it leaves libhdf5's small handles open.
#include <hdf5.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <string>
#include <vector>

#include "platform/hdf5/records.h"

namespace pullback::platform {
namespace {

/// Deflate shrinks nothing by more than 1,032 times.
constexpr size_t kMostCompression = 1100;
/// libhdf5 wants a name for a file in memory. No file can have this one.
constexpr const char* kNoFile = "/dev/null/memory";

[[noreturn]] void quit(const std::string& message) {
  std::fputs(message.c_str(), stderr);
  _exit(1);
}

[[noreturn]] void refuse(const std::string& path, const std::string& reason) {
  quit(std::string(kHdf5Refusal) + "\"/" + path + "\" " + reason);
}

template <class T>
T checked(T result) {
  if (result < 0) quit("libhdf5 failed");
  return result;
}

void print(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size()) quit("cannot write");
}

std::string_view standard_input() {
  struct stat status {};
  checked(fstat(STDIN_FILENO, &status));
  const auto size = static_cast<size_t>(status.st_size);
  void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, STDIN_FILENO, 0);
  if (bytes == MAP_FAILED) quit("cannot read");
  return {static_cast<const char*>(bytes), size};
}

void lower_limit(int resource, rlim_t most) {
  rlimit limit{};
  checked(getrlimit(resource, &limit));
  limit.rlim_cur = limit.rlim_max = std::min(most, limit.rlim_cur);
  checked(setrlimit(resource, &limit));
}

/// Whatever a file makes libhdf5 do, it can open no other, and it ends.
void confine(size_t file_size, size_t data_size) {
  checked(H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr));
  checked(H5PLset_loading_state(0));
  lower_limit(RLIMIT_NOFILE, 0);
  lower_limit(RLIMIT_CORE, 0);
  lower_limit(RLIMIT_CPU, 3 + (file_size >> 20));
  lower_limit(RLIMIT_AS, (size_t{512} << 20) + 2 * file_size + 3 * data_size);
}

/// Opens `image` where it lies. Without these callbacks libhdf5 would copy it twice.
hid_t open_image(std::string_view image) {
  void* bytes = const_cast<char*>(image.data());
  H5FD_file_image_callbacks_t in_place{
      .image_malloc = [](size_t, H5FD_file_image_op_t, void* start) { return start; },
      .image_memcpy = [](void* to, const void*, size_t, H5FD_file_image_op_t, void*) { return to; },
      .image_realloc = [](void*, size_t, H5FD_file_image_op_t, void*) -> void* { return nullptr; },
      .image_free = [](void*, H5FD_file_image_op_t, void*) { return 0; },
      .udata_copy = [](void* start) { return start; },
      .udata_free = [](void*) { return 0; },
      .udata = bytes};
  const hid_t access = checked(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_fapl_core(access, 1 << 16, false));
  checked(H5Pset_file_image_callbacks(access, &in_place));
  checked(H5Pset_file_image(access, bytes, image.size()));
  return checked(H5Fopen(kNoFile, H5F_ACC_RDONLY, access));
}

/// `Hdf5Record::element` for a type, which becomes little-endian if it is a number's.
std::string element_of(hid_t type) {
  const H5T_class_t kind = checked(H5Tget_class(type));
  if (kind == H5T_STRING) {
    return std::string(checked(H5Tis_variable_str(type)) > 0 ? Hdf5Record::kEndedText
                                                             : Hdf5Record::kPaddedText);
  }
  const size_t bits = 8 * H5Tget_size(type);
  if (kind != H5T_INTEGER && kind != H5T_FLOAT) return "";
  if (H5Tget_precision(type) != bits || (bits != 8 && bits != 16 && bits != 32 && bits != 64))
    return "";
  checked(H5Tset_order(type, H5T_ORDER_LE));
  if (kind == H5T_INTEGER)
    return (H5Tget_sign(type) == H5T_SGN_NONE ? "uint" : "int") + std::to_string(bits);
  const size_t bias = H5Tget_ebias(type);
  if (bits == 16 && bias == 127) return "bfloat16";
  const bool is_ieee = bits > 8 && bias == (bits == 16 ? 15 : bits == 32 ? 127 : 1023);
  return is_ieee ? "float" + std::to_string(bits) : "";
}

/// Whether the elements of a type are more than their own bytes.
bool points_elsewhere(hid_t type) {
  if (H5Tget_class(type) == H5T_ARRAY) return points_elsewhere(checked(H5Tget_super(type)));
  for (int i = 0; H5Tget_class(type) == H5T_COMPOUND && i < H5Tget_nmembers(type); ++i) {
    if (points_elsewhere(checked(H5Tget_member_type(type, i)))) return true;
  }
  return H5Tget_class(type) == H5T_VLEN || H5Tget_class(type) == H5T_REFERENCE ||
         H5Tis_variable_str(type) > 0;
}

class Hdf5Reader {
 public:
  Hdf5Reader(std::string_view image, size_t limit, std::set<std::string> skipped)
      : file_size_(image.size()), left_(limit), skipped_(std::move(skipped)) {
    const hid_t file = open_image(image);
    read_object(checked(H5Oopen(file, "/", H5P_DEFAULT)), "");
    // libhdf5 follows only hard links here, and enters each group once.
    checked(H5Lvisit(
        file, H5_INDEX_NAME, H5_ITER_INC,
        [](hid_t root, const char* path, const H5L_info_t* link, void* self) {
          static_cast<Hdf5Reader*>(self)->read_link(root, path, link->type);
          return 0;
        },
        this));
    Hdf5Record{Hdf5Record::kEnd}.write(print);
  }

 private:
  void read_link(hid_t root, const std::string& path, H5L_type_t type) {
    if (type != H5L_TYPE_HARD) refuse(path, "is a link, and links are never followed");
    if (skipped_.contains(path.substr(0, path.find('/')))) return;
    read_object(checked(H5Oopen(root, path.c_str(), H5P_DEFAULT)), path);
  }

  void read_object(hid_t object, const std::string& path) {
    path_ = path;
    spend(path.size());
    const H5I_type_t kind = H5Iget_type(object);
    if (kind == H5I_GROUP) Hdf5Record{Hdf5Record::kGroup, path}.write(print);
    if (kind == H5I_GROUP || (kind == H5I_DATASET && read_dataset(object))) {
      checked(H5Aiterate2(
          object, H5_INDEX_NAME, H5_ITER_INC, nullptr,
          [](hid_t owner, const char* name, const H5A_info_t*, void* self) {
            static_cast<Hdf5Reader*>(self)->read_attribute(owner, name);
            return 0;
          },
          this));
    }
    checked(H5Oclose(object));
  }

  bool read_dataset(hid_t dataset) {
    const hid_t creation = checked(H5Dget_create_plist(dataset));
    if (checked(H5Pget_layout(creation)) == H5D_VIRTUAL)
      refuse(path_, "is a virtual data set, which is never read");
    if (checked(H5Pget_external_count(creation)) > 0)
      refuse(path_, "is stored in another file, which is never read");
    const int filters = checked(H5Pget_nfilters(creation));
    for (int i = 0; i < filters; ++i) {
      const H5Z_filter_t filter =
          checked(H5Pget_filter2(creation, i, nullptr, nullptr, nullptr, 0, nullptr, nullptr));
      if (filter != H5Z_FILTER_DEFLATE && filter != H5Z_FILTER_SHUFFLE &&
          filter != H5Z_FILTER_FLETCHER32) {
        refuse(path_, "needs the HDF5 filter " + std::to_string(filter) +
                          "; only gzip, shuffle and fletcher32 are supported");
      }
    }
    checked(H5Pclose(creation));
    const size_t stored = std::min<size_t>(H5Dget_storage_size(dataset), file_size_);
    return read_array({Hdf5Record::kDataset, path_}, H5Dget_type(dataset), H5Dget_space(dataset),
                      stored * (filters > 0 ? kMostCompression : 1), [&](hid_t type, void* to) {
                        return H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, to);
                      });
  }

  void read_attribute(hid_t owner, const char* name) {
    const hid_t attribute = checked(H5Aopen(owner, name, H5P_DEFAULT));
    read_array({Hdf5Record::kAttribute, name}, H5Aget_type(attribute), H5Aget_space(attribute),
               file_size_, [&](hid_t type, void* to) { return H5Aread(attribute, type, to); });
    checked(H5Aclose(attribute));
  }

  /// The file has room for at `most` so many bytes of it. Returns false if it is left out.
  template <class Read>
  bool read_array(Hdf5Record record, hid_t stored, hid_t space, size_t most, const Read& read) {
    const hid_t type = checked(H5Tcopy(checked(stored)));
    const std::string element = element_of(type);
    const bool is_ended = element == Hdf5Record::kEndedText;
    if (H5Sget_simple_extent_type(checked(space)) == H5S_NULL) return false;
    if (!is_ended && points_elsewhere(type)) return false;
    std::vector<hsize_t> shape(checked(H5Sget_simple_extent_ndims(space)));
    checked(H5Sget_simple_extent_dims(space, shape.data(), nullptr));
    size_t size = H5Tget_size(type);
    for (const hsize_t length : shape) {
      if (length > INT64_MAX || __builtin_mul_overflow(size, length, &size)) quit("overflow");
    }
    if (size > most) refuse(path_, "declares more data than the file holds");
    spend(size + record.name.size());

    std::string data(size, '\0');
    if (size > 0) checked(read(type, data.data()));
    if (is_ended) {
      std::vector<char*> texts(size / sizeof(char*));
      data.copy(reinterpret_cast<char*>(texts.data()), size);
      data.clear();
      for (char* text : texts) data.append(text != nullptr ? text : "").push_back('\0');
      spend(data.size());
    }
    size_t encoded_size = 0;
    checked(H5Tencode(type, nullptr, &encoded_size));
    std::string encoded(encoded_size, '\0');
    checked(H5Tencode(type, encoded.data(), &encoded_size));
    record.element = element;
    record.type = encoded;
    record.shape = {reinterpret_cast<const char*>(shape.data()), shape.size() * sizeof(hsize_t)};
    record.data = data;
    record.write(print);
    for (const hid_t handle : {type, stored, space}) H5Idec_ref(handle);
    return true;
  }

  void spend(size_t size) {
    if (size > left_) refuse(path_, "takes the file's data past the limit on what may be unpacked");
    left_ -= size;
  }

  size_t file_size_;
  size_t left_;
  std::set<std::string> skipped_;
  std::string path_;
};

hid_t type_of(const Hdf5Record& record, size_t count) {
  if (!record.type.empty()) return checked(H5Tdecode(record.type.data()));
  if (record.element == "float32") return H5T_IEEE_F32LE;
  if (record.element == "float64") return H5T_IEEE_F64LE;
  const hid_t text = checked(H5Tcopy(H5T_C_S1));
  if (record.element == Hdf5Record::kEndedText) {
    checked(H5Tset_size(text, H5T_VARIABLE));
  } else {
    if (record.element != Hdf5Record::kPaddedText) quit("no type is given");
    checked(H5Tset_size(text, count == 0 ? 1 : record.data.size() / count));
    checked(H5Tset_strpad(text, H5T_STR_NULLPAD));
  }
  return text;
}

void write_file(std::string_view records) {
  const hid_t access = checked(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_fapl_core(access, records.size() / 8 + (1 << 16), false));
  const hid_t file = checked(H5Fcreate(kNoFile, H5F_ACC_TRUNC, H5P_DEFAULT, access));
  const hid_t with_parents = checked(H5Pcreate(H5P_LINK_CREATE));
  checked(H5Pset_create_intermediate_group(with_parents, 1));
  // Equal models give equal files.
  const hid_t timeless = checked(H5Pcreate(H5P_DATASET_CREATE));
  checked(H5Pset_obj_track_times(timeless, false));

  hid_t object = checked(H5Oopen(file, "/", H5P_DEFAULT));
  while (const std::optional<Hdf5Record> record = Hdf5Record::take(records)) {
    const std::string name(record->name);
    if (record->kind == Hdf5Record::kEnd) break;
    if (record->kind == Hdf5Record::kGroup && name.empty()) continue;
    if (record->kind != Hdf5Record::kAttribute) checked(H5Oclose(object));
    if (record->kind == Hdf5Record::kGroup) {
      object = checked(H5Gcreate2(file, name.c_str(), with_parents, H5P_DEFAULT, H5P_DEFAULT));
      continue;
    }
    const auto* shape = reinterpret_cast<const hsize_t*>(record->shape.data());
    const int rank = static_cast<int>(record->shape.size() / sizeof(hsize_t));
    const hid_t space = checked(H5Screate_simple(rank, shape, nullptr));
    const size_t count = checked(H5Sget_simple_extent_npoints(space));
    const hid_t type = type_of(*record, count);
    const void* data = record->data.data();
    std::vector<const char*> texts;
    if (record->element == Hdf5Record::kEndedText) {
      for (const char* at = record->data.data(); texts.size() < count; at += std::strlen(at) + 1)
        texts.push_back(at);
      data = static_cast<const void*>(texts.data());
    }
    if (record->kind == Hdf5Record::kDataset) {
      object =
          checked(H5Dcreate2(file, name.c_str(), type, space, with_parents, timeless, H5P_DEFAULT));
      if (count > 0) checked(H5Dwrite(object, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data));
    } else {
      const hid_t attribute =
          H5Acreate2(object, name.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT);
      if (attribute < 0) quit(std::string(kHdf5Refusal) + "\"" + name + "\" is too long");
      if (count > 0) checked(H5Awrite(attribute, type, data));
      checked(H5Aclose(attribute));
    }
  }
  checked(H5Oclose(object));
  checked(H5Fflush(file, H5F_SCOPE_GLOBAL));
  std::string image(checked(H5Fget_file_image(file, nullptr, 0)), '\0');
  checked(H5Fget_file_image(file, image.data(), image.size()));
  print(image);
}

}  // namespace
}  // namespace pullback::platform

int main(int count, char** words) {
  using namespace pullback::platform;
  const std::vector<std::string> arguments(words + 1, words + count);
  const bool reads = arguments.size() >= 2 && arguments[0] == "read";
  if (!reads && arguments != std::vector<std::string>{"write"})
    quit("This program is a part of Pullback's library.\n");
  const std::string_view input = standard_input();
  if (reads) {
    const size_t limit = std::min<size_t>(std::strtoull(arguments[1].c_str(), nullptr, 10),
                                          input.size() * kMostCompression);
    confine(input.size(), limit);
    const Hdf5Reader reader(input, limit, {arguments.begin() + 2, arguments.end()});
  } else {
    confine(input.size(), 8 * input.size());
    write_file(input);
  }
  // libhdf5's own cleaning up is slow, and can fail after a damaged file.
  _exit(std::fflush(stdout) == 0 ? 0 : 1);
}
