// The parts of OpenCL 1.2 that we call. They are declared here so that the build needs nothing of
// OpenCL's; a test compiles the callers against the real headers, and compares.
#pragma once

#ifdef PULLBACK_VENDOR_HEADERS
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#else
#include <cstddef>
#include <cstdint>

using cl_int = std::int32_t;
using cl_uint = std::uint32_t;
using cl_ulong = std::uint64_t;
using cl_command_queue = struct _cl_command_queue*;
using cl_context = struct _cl_context*;
using cl_device_id = struct _cl_device_id*;
using cl_event = struct _cl_event*;
using cl_kernel = struct _cl_kernel*;
using cl_mem = struct _cl_mem*;
using cl_platform_id = struct _cl_platform_id*;
using cl_program = struct _cl_program*;

enum : cl_int {
  CL_SUCCESS = 0,
  CL_MEM_OBJECT_ALLOCATION_FAILURE = -4,
  CL_OUT_OF_RESOURCES = -5,
  CL_OUT_OF_HOST_MEMORY = -6,
  CL_INVALID_BUFFER_SIZE = -61,
};
enum : cl_uint {
  CL_DEVICE_TYPE_GPU = 4,
  CL_DEVICE_TYPE_ALL = 0xffffffff,
  CL_DEVICE_TYPE = 0x1000,
  CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
  CL_DEVICE_SINGLE_FP_CONFIG = 0x101b,
  CL_DEVICE_NAME = 0x102b,
  CL_DRIVER_VERSION = 0x102d,
  CL_DEVICE_VERSION = 0x102f,
  CL_DEVICE_DOUBLE_FP_CONFIG = 0x1032,
  CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 128,
  CL_MEM_READ_WRITE = 1,
  CL_PROGRAM_BINARY_SIZES = 0x1165,
  CL_PROGRAM_BINARIES = 0x1166,
  CL_PROGRAM_BUILD_LOG = 0x1183,
};

cl_int clGetPlatformIDs(cl_uint room, cl_platform_id* platforms, cl_uint* count);
cl_int clGetDeviceIDs(cl_platform_id platform, cl_ulong type, cl_uint room, cl_device_id* devices,
                      cl_uint* count);
cl_int clGetDeviceInfo(cl_device_id device, cl_uint what, size_t room, void* value, size_t* size);
cl_context clCreateContext(const std::intptr_t* properties, cl_uint count,
                           const cl_device_id* devices,
                           void (*notify)(const char*, const void*, size_t, void*), void* data,
                           cl_int* status);
cl_int clReleaseContext(cl_context context);
cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device, cl_ulong properties,
                                      cl_int* status);
cl_int clReleaseCommandQueue(cl_command_queue queue);
cl_int clFinish(cl_command_queue queue);
cl_mem clCreateBuffer(cl_context context, cl_ulong flags, size_t size, void* host, cl_int* status);
cl_int clReleaseMemObject(cl_mem buffer);
cl_int clEnqueueMigrateMemObjects(cl_command_queue queue, cl_uint count, const cl_mem* buffers,
                                  cl_ulong flags, cl_uint waits, const cl_event* events,
                                  cl_event* event);
cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_uint blocks, size_t offset,
                            size_t size, const void* host, cl_uint waits, const cl_event* events,
                            cl_event* event);
cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_uint blocks, size_t offset,
                           size_t size, void* host, cl_uint waits, const cl_event* events,
                           cl_event* event);
cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char** texts,
                                     const size_t* lengths, cl_int* status);
cl_program clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id* devices,
                                     const size_t* sizes, const unsigned char** binaries,
                                     cl_int* statuses, cl_int* status);
cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices,
                      const char* options, void (*notify)(cl_program, void*), void* data);
cl_int clGetProgramInfo(cl_program program, cl_uint what, size_t room, void* value, size_t* size);
cl_int clGetProgramBuildInfo(cl_program program, cl_device_id device, cl_uint what, size_t room,
                             void* value, size_t* size);
cl_int clReleaseProgram(cl_program program);
cl_kernel clCreateKernel(cl_program program, const char* name, cl_int* status);
cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void* value);
cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                              const size_t* offsets, const size_t* threads, const size_t* group,
                              cl_uint waits, const cl_event* events, cl_event* event);
#endif
