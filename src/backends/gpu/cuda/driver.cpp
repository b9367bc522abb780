#include "backends/gpu/driver.h"

#include "backends/gpu/cuda/libraries.h"
#include "tensor/fail.h"

namespace pullback::gpu {
namespace {

using Current = CudaContext::Current;

class CudaKernel final : public Routine {
 public:
  CudaKernel(const CudaContext& on, const std::string& binary, KernelSignature signature)
      : on_(on), signature_(std::move(signature)), pointers_(signature_.parameters.size()) {
    const Current current(on_);
    CUmodule module = nullptr;
    PULLBACK_CUDA(cuModuleLoadData, &module, binary.data());
    PULLBACK_CUDA(cuModuleGetFunction, &function_, module, signature_.name.c_str());
  }

  void start(std::span<const Word> arguments) override {
    const Word* next = &arguments[1];
    for (size_t i = 0; i < pointers_.size(); next += signature_.parameters[i++].words())
      pointers_[i] = const_cast<Word*>(next);
    const Current current(on_);
    PULLBACK_CUDA(cuLaunchKernel, function_, arguments[0], 1, 1, signature_.group_size, 1, 1, 0,
                  on_.stream, pointers_.data(), nullptr);
  }

 private:
  const CudaContext& on_;
  KernelSignature signature_;
  std::vector<void*> pointers_;
  CUfunction function_ = nullptr;
};

class CudaGraph final : public Routine {
 public:
  CudaGraph(const CudaContext& on, CUgraphExec graph) : on_(on), graph_(graph) {}
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() override { PULLBACK_TRY_CUDA(cuGraphExecDestroy, graph_); }

  void start(std::span<const Word> /*arguments*/) override {
    const Current current(on_);
    PULLBACK_CUDA(cuGraphLaunch, graph_, on_.stream);
  }

 private:
  const CudaContext& on_;
  CUgraphExec graph_;
};

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(int index) {
    CUdevice device = 0;
    PULLBACK_CUDA(cuDeviceGet, &device, index);
    on_.architecture = architecture_of(device);
    int units = 0;
    PULLBACK_CUDA(cuDeviceGetAttribute, &units, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    char model[256] = {};
    PULLBACK_CUDA(cuDeviceGetName, model, sizeof(model) - 1, device);
    properties_ = {.api = "cuda",
                   .index = index,
                   .model = model,
                   .compiler = describe_nvrtc(on_.architecture),
                   .compiles_in_parallel = true,
                   .has_float64 = true,
                   .units = units,
                   .architecture = on_.architecture};
    PULLBACK_CUDA(cuDevicePrimaryCtxRetain, &on_.context, device);
    const Current current(on_);
    PULLBACK_CUDA(cuStreamCreate, &on_.stream, CU_STREAM_NON_BLOCKING);
    PULLBACK_CUDA(cuEventCreate, &event_, CU_EVENT_DISABLE_TIMING);
  }
  CudaDriver(const CudaDriver&) = delete;
  CudaDriver& operator=(const CudaDriver&) = delete;
  ~CudaDriver() override {
    PULLBACK_TRY_CUDA(cuEventDestroy_v2, event_);
    PULLBACK_TRY_CUDA(cuStreamDestroy_v2, on_.stream);
  }

  [[nodiscard]] const GpuProperties& properties() const override { return properties_; }

  std::byte* allocate(size_t size) override {
    const Current current(on_);
    CUdeviceptr block = 0;
    const CUresult status = PULLBACK_TRY_CUDA(cuMemAlloc_v2, &block, size);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    check_cuda(status, "cuMemAlloc");
    return address_of(block);
  }

  void free(std::byte* block) override {
    const Current current(on_);
    PULLBACK_CUDA(cuMemFree_v2, word_of(block));
  }

  std::byte* allocate_pinned(size_t size) override {
    const Current current(on_);
    void* block = nullptr;
    PULLBACK_CUDA(cuMemHostAlloc, &block, size, 0);
    return static_cast<std::byte*>(block);
  }

  void upload(const std::byte* pinned, std::byte* to, size_t size) override {
    const Current current(on_);
    PULLBACK_CUDA(cuMemcpyHtoDAsync_v2, word_of(to), pinned, size, on_.stream);
  }

  void download(const std::byte* from, std::byte* pinned, size_t size) override {
    const Current current(on_);
    PULLBACK_CUDA(cuMemcpyDtoHAsync_v2, pinned, word_of(from), size, on_.stream);
  }

  [[nodiscard]] std::string compile(const std::string& source) const override {
    return compile_cuda(source, on_.architecture);
  }

  std::unique_ptr<Routine> load(const std::string& binary,
                                const KernelSignature& signature) override {
    return std::make_unique<CudaKernel>(on_, binary, signature);
  }

  std::unique_ptr<Routine> product(const LibraryProduct& wanted) override {
    return cublas_.product(wanted);
  }

  [[nodiscard]] bool records() const override { return true; }

  /// Whatever goes wrong here, the work can still be started piece by piece.
  std::unique_ptr<Routine> record(FunctionRef<void()> work) override {
    const Current current(on_);
    PULLBACK_CUDA(cuStreamBeginCapture_v2, on_.stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    bool is_whole = true;
    try {
      work();
    } catch (const Error&) {
      is_whole = false;
    }
    CUgraph graph = nullptr;
    if (PULLBACK_TRY_CUDA(cuStreamEndCapture, on_.stream, &graph) != CUDA_SUCCESS) return nullptr;
    CUgraphExec runnable = nullptr;
    is_whole = is_whole &&
               PULLBACK_TRY_CUDA(cuGraphInstantiateWithFlags, &runnable, graph, 0) == CUDA_SUCCESS;
    PULLBACK_TRY_CUDA(cuGraphDestroy, graph);
    return is_whole ? std::make_unique<CudaGraph>(on_, runnable) : nullptr;
  }

  void wait() override {
    const Current current(on_);
    PULLBACK_CUDA(cuStreamSynchronize, on_.stream);
  }

  void follow_default_stream() override {
    const Current current(on_);
    PULLBACK_CUDA(cuEventRecord, event_, nullptr);
    PULLBACK_CUDA(cuStreamWaitEvent, on_.stream, event_, 0);
  }

  void wait_for_all_streams() override {
    const Current current(on_);
    PULLBACK_CUDA(cuCtxSynchronize, );
  }

 private:
  CudaContext on_;
  CUevent event_ = nullptr;
  GpuProperties properties_;
  Cublas cublas_{on_};
};

}  // namespace

std::unique_ptr<Driver> open_cuda(int index, bool shares) {
  int count = 0;
  if (const CUresult status = PULLBACK_TRY_CUDA(cuInit, 0); status != CUDA_ERROR_NO_DEVICE) {
    check_cuda(status, "cuInit");
    PULLBACK_CUDA(cuDeviceGetCount, &count);
  }
  if (count == 0 || (index >= count && !shares))
    fail("there is no device \"cuda:{}\": this process sees {} of NVIDIA's GPUs", index, count);
  return std::make_unique<CudaDriver>(index % count);
}

}  // namespace pullback::gpu
