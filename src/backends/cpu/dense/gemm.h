#pragma once

#include "backends/cpu/dense/microkernel.h"
#include "tensor/array.h"

// Matrix products: how they are cut into blocks that fit the cache, and shared between threads.
namespace pullback::cpu {

/// C = epilogue(A B).
template <class T>
struct Gemm {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  StridedMatrix<T> a;
  StridedMatrix<T> b;
  /// B as `pack` left it. If this is given, `b` is not read.
  WeightPointer<T> packed = {};
  T* c = nullptr;
  int64_t c_step = 0;
  Epilogue<T> epilogue;
  /// Whether A and B hold `kPairs`, which `depth` then counts. If only `packed` does, A is rounded
  /// on the way.
  bool paired = false;
};

template <class T>
constexpr int64_t bytes_of(int64_t elements) {
  return elements * static_cast<int64_t>(sizeof(T));
}

/// The size of equal parts of `total`, each about `most` at most, and a multiple of `unit`.
int64_t even_part(int64_t total, int64_t most, int64_t unit = 1);

/// The bytes of a right operand that are multiplied at a time: a quarter of the level 2 cache.
int64_t block_bytes();

/// The workers worth waking for so many multiply-adds, in at most `parts` parts.
int workers_for_sums(double multiply_adds, int64_t parts);

/// Uninitialised memory for each worker. It is taken beforehand, since arenas are not thread-safe.
template <class T>
class Workspace {
 public:
  Workspace(Allocator& allocator, int64_t workers, int64_t size)
      : size_(round_up(size, kAlignment / sizeof(T))),
        buffer_(size == 0 ? BufferRef() : allocator.allocate(workers * size_ * sizeof(T))) {}

  T* operator[](int64_t worker) const {
    return size_ == 0 ? nullptr : reinterpret_cast<T*>(buffer_->data) + worker * size_;
  }

 private:
  int64_t size_;
  BufferRef buffer_;
};

/// The elements that a matrix takes once it is packed.
template <class T>
int64_t packed_size(int64_t rows, int64_t columns) {
  return rows * round_up(columns, tiles<T>().lanes);
}

/// Writes a matrix as `Panels` of height `rows`.
template <class T>
void pack(StridedMatrix<T> matrix, int64_t rows, int64_t columns, T* panels);

/// `pack` for an array of floats of 16 bits or more, which keep their dtype, on as many threads as
/// are worthwhile.
Array packed_matrix(const Array& matrix, Allocator& allocator);

/// Multiplies on as many threads as are worthwhile.
template <class T>
void multiply(const Gemm<T>& product, Allocator& scratch);

/// The workspace that `multiply_alone` needs.
template <class T>
int64_t workspace_size(const Gemm<T>& product);

/// What suffices for any product that is not packed, and has no length past `longest`.
template <class T>
int64_t largest_workspace(int64_t longest);

/// Multiplies on the calling thread.
template <class T>
void multiply_alone(const Gemm<T>& product, T* workspace);

/// Adds `count` arrays of `size`, each a worker's part of a workspace, to `total`.
template <class T>
void add_partial_sums(const Workspace<T>& parts, int64_t count, int64_t size, T* total);

}  // namespace pullback::cpu
