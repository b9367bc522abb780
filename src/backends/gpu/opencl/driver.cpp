#include <algorithm>

#include "backends/gpu/opencl/clblast.h"
#include "platform/shared_library.h"
#include "tensor/dims.h"
#include "tensor/fail.h"

#define PULLBACK_TRY_OPENCL(function, ...) PULLBACK_IMPORT(loader(), function)(__VA_ARGS__)
#define PULLBACK_OPENCL(function, ...) check(PULLBACK_TRY_OPENCL(function, __VA_ARGS__), #function)
/// For a function that returns a handle, and whose last parameter is the status.
#define PULLBACK_OPENCL_NEW(function, ...)                              \
  [&] {                                                                 \
    cl_int status = CL_SUCCESS;                                         \
    auto* handle = PULLBACK_TRY_OPENCL(function, __VA_ARGS__, &status); \
    check(status, #function);                                           \
    return handle;                                                      \
  }()

namespace pullback::gpu {
namespace {

constexpr std::string_view kAdvice =
    "install ocl-icd-libopencl1 and the OpenCL driver of the GPU's vendor, or pocl-opencl-icd to "
    "run on the processor";

const platform::SharedLibrary& loader() {
  return platform::once([] {
    const auto library =
        platform::SharedLibrary::open(std::array<std::string, 1>{"libOpenCL.so.1"});
    if (!library)
      fail("the device \"opencl\" needs libOpenCL.so.1, which was not found; {}", kAdvice);
    return *library;
  });
}

void check(cl_int status, const char* function) {
  if (status != CL_SUCCESS) fail("OpenCL failed in {} with the status {}", function, status);
}

template <class Number>
Number number_of(cl_device_id device, cl_uint what) {
  Number value = 0;
  PULLBACK_OPENCL(clGetDeviceInfo, device, what, sizeof(value), &value, nullptr);
  return value;
}

std::string text_of(cl_device_id device, cl_uint what) {
  char text[1024] = {};
  PULLBACK_OPENCL(clGetDeviceInfo, device, what, sizeof(text) - 1, text, nullptr);
  return text;
}

/// Those of all platforms, with the GPUs first.
std::vector<cl_device_id> all_devices() {
  constexpr cl_uint kMost = 64;
  cl_platform_id platforms[kMost];
  cl_uint count = 0;
  if (PULLBACK_TRY_OPENCL(clGetPlatformIDs, kMost, platforms, &count) != CL_SUCCESS) return {};
  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : std::span(platforms, std::min(count, kMost))) {
    cl_device_id found[kMost];
    if (PULLBACK_TRY_OPENCL(clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL, kMost, found, &count) ==
        CL_SUCCESS)
      devices.insert(devices.end(), found, found + std::min(count, kMost));
  }
  return devices;
}

bool is_gpu(cl_device_id device) {
  return (number_of<cl_ulong>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0;
}

struct ProgramReleaser {
  void operator()(cl_program program) const { PULLBACK_TRY_OPENCL(clReleaseProgram, program); }
};
using OpenClProgram = std::unique_ptr<std::remove_pointer_t<cl_program>, ProgramReleaser>;

class OpenClKernel final : public Routine {
 public:
  OpenClKernel(const OpenClContext& on, cl_kernel kernel, KernelSignature signature)
      : on_(on), kernel_(kernel), signature_(std::move(signature)) {}

  void start(std::span<const Word> arguments) override {
    const Word* next = &arguments[1];
    cl_uint index = 0;
    for (const KernelSignature::Parameter& parameter : signature_.parameters) {
      if (parameter.is_address) {
        const OpenClContext::Place place = on_.place_of(*next);
        PULLBACK_OPENCL(clSetKernelArg, kernel_, index++, sizeof(cl_mem), &place.buffer);
        PULLBACK_OPENCL(clSetKernelArg, kernel_, index++, sizeof(place.offset), &place.offset);
      } else {
        PULLBACK_OPENCL(clSetKernelArg, kernel_, index++, parameter.size, next);
      }
      next += parameter.words();
    }
    const size_t group = signature_.group_size;
    const size_t threads = arguments[0] * group;
    PULLBACK_OPENCL(clEnqueueNDRangeKernel, on_.queue, kernel_, 1, nullptr, &threads, &group, 0,
                    nullptr, nullptr);
  }

 private:
  const OpenClContext& on_;
  cl_kernel kernel_;
  KernelSignature signature_;
};

class OpenClDriver final : public Driver {
 public:
  OpenClDriver(cl_device_id device, int index) {
    if ((number_of<cl_ulong>(device, CL_DEVICE_SINGLE_FP_CONFIG) &
         CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
    const std::string model = text_of(device, CL_DEVICE_NAME);
    properties_ = {.api = "opencl",
                   .index = index,
                   .model = model,
                   .compiler = fmt::format("{} {} {} {}", model, text_of(device, CL_DEVICE_VERSION),
                                           text_of(device, CL_DRIVER_VERSION), options_),
                   .has_float64 = number_of<cl_ulong>(device, CL_DEVICE_DOUBLE_FP_CONFIG) != 0,
                   .units = number_of<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS)};
    on_.device = device;
    on_.context = PULLBACK_OPENCL_NEW(clCreateContext, nullptr, 1, &device, nullptr, nullptr);
    on_.queue = PULLBACK_OPENCL_NEW(clCreateCommandQueue, on_.context, device, 0);
  }
  OpenClDriver(const OpenClDriver&) = delete;
  OpenClDriver& operator=(const OpenClDriver&) = delete;
  ~OpenClDriver() override {
    PULLBACK_TRY_OPENCL(clReleaseCommandQueue, on_.queue);
    PULLBACK_TRY_OPENCL(clReleaseContext, on_.context);
  }

  [[nodiscard]] const GpuProperties& properties() const override { return properties_; }

  std::byte* allocate(size_t size) override {
    cl_int status = CL_SUCCESS;
    cl_mem buffer =
        PULLBACK_TRY_OPENCL(clCreateBuffer, on_.context, CL_MEM_READ_WRITE, size, nullptr, &status);
    // A driver may look for room only when a buffer is first used.
    if (status == CL_SUCCESS)
      status = PULLBACK_TRY_OPENCL(clEnqueueMigrateMemObjects, on_.queue, 1, &buffer, 0, 0, nullptr,
                                   nullptr);
    if (status != CL_SUCCESS && buffer != nullptr) PULLBACK_TRY_OPENCL(clReleaseMemObject, buffer);
    if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
        status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE)
      return nullptr;
    check(status, "clCreateBuffer");
    on_.buffers.emplace(next_address_, buffer);
    constexpr int64_t kPage = 4096;
    return address_of(std::exchange(
        next_address_, next_address_ + round_up(static_cast<int64_t>(size) + 1, kPage)));
  }

  void free(std::byte* block) override {
    PULLBACK_OPENCL(clReleaseMemObject, on_.buffers.extract(word_of(block)).mapped());
  }

  std::byte* allocate_pinned(size_t size) override { return new std::byte[size]; }

  void upload(const std::byte* pinned, std::byte* to, size_t size) override {
    const auto [buffer, offset] = on_.place_of(word_of(to));
    PULLBACK_OPENCL(clEnqueueWriteBuffer, on_.queue, buffer, 0, offset, size, pinned, 0, nullptr,
                    nullptr);
  }

  void download(const std::byte* from, std::byte* pinned, size_t size) override {
    const auto [buffer, offset] = on_.place_of(word_of(from));
    PULLBACK_OPENCL(clEnqueueReadBuffer, on_.queue, buffer, 0, offset, size, pinned, 0, nullptr,
                    nullptr);
  }

  [[nodiscard]] std::string compile(const std::string& source) const override {
    const char* text = source.c_str();
    const OpenClProgram program =
        built(PULLBACK_OPENCL_NEW(clCreateProgramWithSource, on_.context, 1, &text, nullptr));
    size_t size = 0;
    PULLBACK_OPENCL(clGetProgramInfo, program.get(), CL_PROGRAM_BINARY_SIZES, sizeof(size), &size,
                    nullptr);
    std::string binary(size, '\0');
    char* start = binary.data();
    PULLBACK_OPENCL(clGetProgramInfo, program.get(), CL_PROGRAM_BINARIES, sizeof(start), &start,
                    nullptr);
    return binary;
  }

  std::unique_ptr<Routine> load(const std::string& binary,
                                const KernelSignature& signature) override {
    const auto* start = reinterpret_cast<const unsigned char*>(binary.data());
    const size_t size = binary.size();
    const OpenClProgram program = built(PULLBACK_OPENCL_NEW(
        clCreateProgramWithBinary, on_.context, 1, &on_.device, &size, &start, nullptr));
    return std::make_unique<OpenClKernel>(
        on_, PULLBACK_OPENCL_NEW(clCreateKernel, program.get(), signature.name.c_str()), signature);
  }

  std::unique_ptr<Routine> product(const LibraryProduct& wanted) override {
    return clblast_product(on_, wanted);
  }

  void wait() override { PULLBACK_OPENCL(clFinish, on_.queue); }

 private:
  [[nodiscard]] OpenClProgram built(cl_program handle) const {
    OpenClProgram program(handle);
    if (PULLBACK_TRY_OPENCL(clBuildProgram, handle, 1, &on_.device, options_.c_str(), nullptr,
                            nullptr) == CL_SUCCESS)
      return program;
    size_t size = 0;
    PULLBACK_OPENCL(clGetProgramBuildInfo, handle, on_.device, CL_PROGRAM_BUILD_LOG, 0, nullptr,
                    &size);
    std::string log(size, '\0');
    PULLBACK_OPENCL(clGetProgramBuildInfo, handle, on_.device, CL_PROGRAM_BUILD_LOG, size,
                    log.data(), nullptr);
    fail("OpenCL cannot compile a kernel for {}: {}", properties_.model, log.c_str());
  }

  OpenClContext on_;
  GpuProperties properties_;
  std::string options_ = "-w";
  Word next_address_ = Word{1} << 62;
};

}  // namespace

std::unique_ptr<Driver> open_opencl(int index, bool shares) {
  std::vector<cl_device_id> devices = all_devices();
  if (devices.empty()) fail("OpenCL has no device here; {}", kAdvice);
  const auto gpus = std::ranges::stable_partition(devices, is_gpu).begin() - devices.begin();
  if (shares) index %= static_cast<int>(gpus > 0 ? gpus : std::ssize(devices));
  if (index < std::ssize(devices)) return std::make_unique<OpenClDriver>(devices[index], index);
  std::string names;
  for (size_t i = 0; i < devices.size(); ++i)
    names += fmt::format("{}\"opencl:{}\" ({})", i == 0 ? "" : ", ", i,
                         text_of(devices[i], CL_DEVICE_NAME));
  fail("there is no device \"opencl:{}\", but only {}", index, names);
}

}  // namespace pullback::gpu
