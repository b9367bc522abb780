#pragma once

#include <cassert>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

namespace pullback {

using std::int64_t;
using std::size_t;

/// A short list of integers (a shape, strides or axes) that rarely needs the heap.
class Dims {
 public:
  using value_type = int64_t;

  Dims() = default;
  Dims(size_t count, int64_t value);
  Dims(std::span<const int64_t> values) { assign(values.data(), values.size()); }
  Dims(const std::vector<int64_t>& values) { assign(values.data(), values.size()); }
  Dims(std::initializer_list<int64_t> values) { assign(values.begin(), values.size()); }
  Dims(const Dims& other) { *this = other; }
  Dims(Dims&& other) noexcept { steal(other); }
  ~Dims() { delete[] spilled_; }

  Dims& operator=(const Dims& other) {
    if (this == &other) return *this;
    if (spilled_ != nullptr || other.spilled_ != nullptr) {
      assign(other.data(), other.size_);
    } else {
      std::memcpy(local_, other.local_, sizeof(local_));
      size_ = other.size_;
    }
    return *this;
  }

  Dims& operator=(Dims&& other) noexcept {
    if (this != &other) {
      delete[] spilled_;
      steal(other);
    }
    return *this;
  }

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] int64_t* data() { return spilled_ != nullptr ? spilled_ : local_; }
  [[nodiscard]] const int64_t* data() const { return spilled_ != nullptr ? spilled_ : local_; }
  [[nodiscard]] int64_t* begin() { return data(); }
  [[nodiscard]] int64_t* end() { return data() + size_; }
  [[nodiscard]] const int64_t* begin() const { return data(); }
  [[nodiscard]] const int64_t* end() const { return data() + size_; }
  [[nodiscard]] int64_t& back() { return (*this)[size() - 1]; }
  [[nodiscard]] int64_t back() const { return (*this)[size() - 1]; }
  int64_t& operator[](size_t i) {
    assert(i < size_);
    return data()[i];
  }
  int64_t operator[](size_t i) const {
    assert(i < size_);
    return data()[i];
  }

  void push_back(int64_t value) { insert(size_, value); }
  void pop_back() { --size_; }
  void insert(size_t position, int64_t value);
  void erase(size_t position);

  /// The entries from `first` up to `last`, or up to the end.
  [[nodiscard]] Dims sub(size_t first, size_t last = SIZE_MAX) const;
  [[nodiscard]] bool contains(int64_t value) const;
  [[nodiscard]] std::vector<int64_t> to_vector() const { return {begin(), end()}; }

  friend bool operator==(const Dims& a, const Dims& b) {
    if (a.size_ != b.size_) return false;
    for (size_t i = 0; i < a.size_; ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }

 private:
  static constexpr std::uint32_t kLocal = 5;

  void assign(const int64_t* values, size_t count);
  void reserve(size_t count);

  void steal(Dims& other) {
    std::memcpy(local_, other.local_, sizeof(local_));
    spilled_ = other.spilled_;
    size_ = other.size_;
    capacity_ = other.capacity_;
    other.spilled_ = nullptr;
    other.size_ = 0;
    other.capacity_ = kLocal;
  }

  int64_t local_[kLocal] = {};
  int64_t* spilled_ = nullptr;
  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = kLocal;
};

/// One list after the other.
Dims join(Dims first, const Dims& second);

/// The number of elements in a shape, or -1 if that is unknown. Fails on overflow.
int64_t product(const Dims& shape);

/// 0, 1, ..., count - 1.
Dims iota(size_t count);

/// A shape as "[2,?,3]".
std::string to_string(const Dims& shape);

/// A list that may hold negative numbers as "[0,-1]".
std::string list_text(const Dims& values);

/// `axis` in [0, rank), after counting a negative one from the end.
size_t normalize_axis(int64_t axis, size_t rank);

/// The same for several axes, which must differ.
Dims normalize_axes(const Dims& axes, size_t rank);

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

}  // namespace pullback
