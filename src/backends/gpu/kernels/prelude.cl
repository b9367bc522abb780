// What CUDA C++ and OpenCL C share. Every kernel is compiled behind this file.
//
// A kernel is `KERNEL void name(...)`. It runs as groups of GROUP threads, and takes these:
//
//   IN(x), OUT(x)  The first element of an array. LOAD and STORE convert between the array's dtype
//                  and VALUE(x), the type that arithmetic on it is done in. HAVE(x) is 0 for an
//                  operand that was left out.
//   SEVERAL(x)     Up to eight arrays of one dtype. PICK(x, k) declares `x` as one of them.
//   Index n        A length or an offset. It has 32 bits, unless some argument is too large.
//   int, i64       Other integers.
//   Real r         An f64 if any array has that dtype, and otherwise an f32.
//   Axes a         Lengths or strides, one for each axis.
//   FAULT          Lets the kernel FAIL, which the host reports at its next wait.
//
// A kernel is compiled once for each choice of dtypes and options, and serves all shapes. Products
// are not contracted with sums, so that results match the CPU's: call `fma` where speed matters.

#define JOIN_TOKENS(a, b) a##b
#define JOIN(a, b) JOIN_TOKENS(a, b)

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef float f32;
// These three are only stored.
typedef u8 b8;
typedef u16 f16;
typedef u16 bf16;

#ifdef __OPENCL_VERSION__

#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
typedef long i64;
typedef unsigned long u64;

#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
// If a function that uses a SHARED array is not inlined, PoCL lets all groups share that array.
#define DEVICE static inline __attribute__((always_inline))
#define GLOBAL __global
// SHARED declares an array for the whole group, at the top of a kernel. LOCAL marks a pointer to
// it.
#define SHARED __local
#define LOCAL __local
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define LANE ((int)get_local_id(0))
#define GROUP_ID ((Index)get_group_id(0))
#define GROUP_COUNT ((Index)get_num_groups(0))
#define UNROLL
#define UNROLL_BY_8

// OpenCL takes only whole buffers, so each pointer comes with an offset in bytes.
#define POINTER(type, x) GLOBAL type *x, i64 x##_offset
#define BIND(x) x += x##_offset / (i64)sizeof(*x)

#define f32_from_bits as_float
#define bits_of_f32 as_uint
#define multiply_high mul_hi
#define compare_exchange atomic_cmpxchg

DEVICE f32 load_f16(f16 x) { return vload_half(0, (const half*)&x); }

DEVICE f16 store_f16(f32 x) {
  f16 result;
  vstore_half_rte(x, 0, (half*)&result);
  return result;
}

#else

typedef double f64;
typedef long long i64;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ __launch_bounds__(GROUP)
#define DEVICE static __device__ __forceinline__
#define GLOBAL
#define SHARED __shared__
#define LOCAL
#define BARRIER() __syncthreads()
#define LANE ((int)threadIdx.x)
#define GROUP_ID ((Index)blockIdx.x)
#define GROUP_COUNT ((Index)gridDim.x)
#define UNROLL _Pragma("unroll")
#define UNROLL_BY_8 _Pragma("unroll 8")
#define INFINITY __uint_as_float(0x7f800000)
#define NAN __uint_as_float(0x7fc00000)

#define POINTER(type, x) type* x
#define BIND(x)

#define f32_from_bits __uint_as_float
#define bits_of_f32 __float_as_uint
#define multiply_high __umulhi
#define compare_exchange atomicCAS

DEVICE f32 load_f16(f16 x) {
  f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
  return result;
}

DEVICE f16 store_f16(f32 x) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
}

#endif

#if WIDE_INDEX
typedef i64 Index;
typedef u64 Count;
#else
typedef i32 Index;
typedef u32 Count;  // Divides faster than an Index.
#endif

#if WIDE_REAL
typedef f64 Real;
#else
typedef f32 Real;
#endif

#define THREAD_ID (GROUP_ID * GROUP + LANE)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

DEVICE f32 load_bf16(bf16 x) { return f32_from_bits((u32)x << 16); }

DEVICE bf16 store_bf16(f32 x) {
  const u32 bits = bits_of_f32(x);
  return (bf16)(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#define load_b8(x) ((i32)((x) != 0))
#define store_b8(x) ((b8)((x) != 0))
#define load_i8 (i32)
#define store_i8 (i8)
#define load_u8 (i32)
#define store_u8 (u8)
#define load_i16 (i32)
#define store_i16 (i16)
#define load_u16 (i32)
#define store_u16 (u16)
#define load_i32
#define store_i32 (i32)
#define load_u32 (i64)
#define store_u32 (u32)
#define load_i64
#define store_i64 (i64)
#define load_u64
#define store_u64 (u64)
#define load_f32
#define store_f32 (f32)
#define load_f64
#define store_f64 (f64)

#define IN(x) POINTER(const x##_dtype, x)
#define OUT(x) POINTER(x##_dtype, x)
#define HAVE(x) x##_given
#define STORED(x) x##_dtype
#define VALUE(x) x##_value
#define LOAD(x, i) (JOIN(load_, x##_dtype)(x[i]))
#define STORE(x, i, value) (x[i] = JOIN(store_, x##_dtype)(value))
// A value as it would be after STORE and LOAD.
#define ROUNDED(x, value) (JOIN(load_, x##_dtype)(JOIN(store_, x##_dtype)(value)))

#define SEVERAL(x)                                                                  \
  POINTER(x##_dtype, x##0), POINTER(x##_dtype, x##1), POINTER(x##_dtype, x##2),     \
      POINTER(x##_dtype, x##3), POINTER(x##_dtype, x##4), POINTER(x##_dtype, x##5), \
      POINTER(x##_dtype, x##6), POINTER(x##_dtype, x##7)
#define BIND_SEVERAL(x) \
  BIND(x##0);           \
  BIND(x##1);           \
  BIND(x##2);           \
  BIND(x##3);           \
  BIND(x##4);           \
  BIND(x##5);           \
  BIND(x##6);           \
  BIND(x##7)
#define PICK(x, k)                                                                        \
  GLOBAL x##_dtype* x = k < 4 ? (k < 2 ? (k == 0 ? x##0 : x##1) : (k == 2 ? x##2 : x##3)) \
                              : (k < 6 ? (k == 4 ? x##4 : x##5) : (k == 6 ? x##6 : x##7))

// Entries from `rank` on are zero. Index `at` only in loops that are unrolled, since CUDA otherwise
// copies it out of the registers.
typedef struct {
  Index rank;
  Index at[RANK];
} Axes;

// The indices of element `i` of a row-major array.
DEVICE Axes unravel(Index i, Axes lengths) {
  Axes place;
  place.rank = lengths.rank;
  UNROLL for (int axis = RANK - 1; axis > 0; --axis) {
    place.at[axis] = 0;
    if (axis < lengths.rank) {
      const Index rest = (Index)((Count)i / (Count)lengths.at[axis]);
      place.at[axis] = i - rest * lengths.at[axis];
      i = rest;
    }
  }
  place.at[0] = i;
  return place;
}

DEVICE Index offset_of(Axes place, Axes strides) {
  Index offset = 0;
  UNROLL for (int axis = 0; axis < RANK; ++axis) offset += place.at[axis] * strides.at[axis];
  return offset;
}

// The first failure since the host last looked is kept. The kernel goes on, and must stay in
// bounds.
#define FAULT POINTER(i64, fault), int fault_site
#define FAIL(first, second) report_fault(fault, fault_site, first, second)

DEVICE void report_fault(GLOBAL i64* fault, int site, i64 first, i64 second) {
  if (compare_exchange((GLOBAL int*)fault, 0, site) != 0) return;
  fault[1] = first;
  fault[2] = second;
}
