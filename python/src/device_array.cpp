// Arrays on a GPU, in and out through DLPack.
#include "device_array.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "arrays.h"
#include "dlpack.h"
#include "gil.h"
#include "graph/gpu_backend.h"
#include "tensor/device.h"
#include "tensor/fail.h"

namespace pullback::python {
namespace {

using DLPackDevice = std::pair<int, int>;

constexpr int kCuda = nb::device::cuda::value;
constexpr int kOpenCl = nb::device::opencl::value;
constexpr DLPackDevice kHost{nb::device::cpu::value, 0};
/// In DLPack's numbering. Ours is not named, since another thread may be recording a graph on it.
constexpr int kDefaultStream = 1;

std::string device_name(const DeviceArray& self) {
  const ir::GpuAddress address = ir::address_of(*self.array.device());
  return fmt::format("{}:{}", address.api, address.index);
}

DLPackDevice dlpack_device(const DeviceArray& self) {
  const ir::GpuAddress address = ir::address_of(*self.array.device());
  return {address.api == "cuda" ? kCuda : kOpenCl, address.index};
}

nb::object download(const DeviceArray& self) {
  return to_numpy(without_gil([&] {
    ir::follow_default_stream(*self.array.device());
    return to_host(self.array);
  }));
}

nb::object as_numpy(const DeviceArray& self, nb::handle dtype, nb::handle copy) {
  if (copy.is(Py_False)) throw nb::value_error("an array on a GPU reaches NumPy only as a copy");
  return dtype.is_none() ? download(self) : download(self).attr("astype")(dtype, "copy"_a = false);
}

/// Keeps the memory for a consumer, whose kernels may still be reading it when it lets go.
nb::capsule loan_of(const Array& array) {
  return {new Array(array), [](void* lent) noexcept {
            const std::unique_ptr<Array> returned(static_cast<Array*>(lent));
            ir::expect_foreign_work(*returned->device());
          }};
}

/// The array is complete, so the consumer's stream has nothing to wait for.
nb::object to_dlpack(const DeviceArray& self, nb::handle /*stream*/, nb::handle max_version,
                     nb::handle dl_device, nb::handle copy) {
  const auto capsule = [&](nb::handle exporter) {
    return exporter.attr("__dlpack__")("max_version"_a = max_version, "dl_device"_a = dl_device);
  };
  Device& device = *self.array.device();
  if (dl_device.equal(nb::cast(kHost)) && !copy.is(Py_False)) {
    const nb::object downloaded = download(self);
    return capsule(exporter_of(borrow_array(downloaded), downloaded));
  }
  const auto [type, index] = dlpack_device(self);
  if (type != kCuda) throw nb::buffer_error("only CUDA's arrays can be shared; use numpy()");
  const Array shared = !copy.is(Py_True) ? self.array : without_gil([&] {
    ir::follow_default_stream(device);
    Array duplicate = clone(self.array, {}, device);
    device.wait();
    return duplicate;
  });
  return capsule(exporter_of(shared, loan_of(shared), type, index));
}

/// PyTorch exports only the tensors of its current GPU.
nb::object capsule_of(nb::handle object, int index) {
  const auto exported = [&] { return object.attr("__dlpack__")("stream"_a = kDefaultStream); };
  const nb::object torch = nb::module_::import_("sys").attr("modules").attr("get")("torch");
  if (torch.is_none() || !nb::isinstance(object, torch.attr("Tensor"))) return exported();
  const nb::object current = torch.attr("cuda").attr("device")(index);
  const auto leave = [&] { current.attr("__exit__")(nb::none(), nb::none(), nb::none()); };
  current.attr("__enter__")();
  nb::object capsule;
  try {
    capsule = exported();
  } catch (const nb::python_error&) {
    leave();
    throw;
  }
  leave();
  return capsule;
}

Array import_cuda_array(nb::handle object, int index) {
  Device* device = ir::gpu_backend(fmt::format("cuda:{}", index), false)->device();
  const auto foreign = std::make_shared<nb::ndarray<nb::device::cuda, nb::ro>>();
  if (!nb::try_cast(capsule_of(object, index), *foreign, false))
    wrong_type("a CUDA array that speaks DLPack", object);
  Array view{.dtype = dtype_from(foreign->dtype()),
             .shape = std::span(foreign->shape_ptr(), foreign->ndim()),
             .strides = std::span(foreign->stride_ptr(), foreign->ndim()),
             .data = static_cast<std::byte*>(const_cast<void*>(foreign->data())),
             .buffer = BufferRef::borrow(foreign, false)};
  view.buffer->device = device;
  return view;
}

}  // namespace

Array borrow_from_device(nb::handle object) {
  Array view;
  if (nb::isinstance<DeviceArray>(object)) {
    view = nb::cast<const DeviceArray&>(object).array;
  } else if (nb::hasattr(object, "__dlpack_device__")) {
    const nb::object where = object.attr("__dlpack_device__")();
    if (nb::cast<int>(nb::int_(where[0])) == kCuda)
      view = import_cuda_array(object, nb::cast<int>(where[1]));
  }
  if (view.defined()) {
    const nb::gil_scoped_release unlocked;
    ir::follow_default_stream(*view.device());
  }
  return view;
}

void bind_device_array(nb::module_& module) {
  nb::class_<DeviceArray>(
      module, "DeviceArray",
      "A result of `Session.run` that stays on a GPU. It can be fed again, and\n"
      "PyTorch, CuPy and JAX take it with their `from_dlpack`.")
      .def_prop_ro(
          "shape",
          [](const DeviceArray& self) {
            nb::list lengths;
            for (const int64_t length : self.array.shape) lengths.append(length);
            return nb::typed<nb::tuple, int, nb::ellipsis>(nb::tuple(lengths));
          },
          "The length of each axis.")
      .def_prop_ro(
          "dtype", [](const DeviceArray& self) { return to_numpy(self.array.dtype); },
          "The `numpy.dtype` of the elements.")
      .def_prop_ro("device", device_name, "Where it lies, such as \"cuda:0\".")
      .def("numpy", download, nb::sig("def numpy(self) -> _Array"), "A copy in the host's memory.")
      .def("__array__", as_numpy, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", to_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", dlpack_device)
      .def("__repr__", [](const DeviceArray& self) {
        return fmt::format("<DeviceArray {} on {}>", describe(self.array), device_name(self));
      });
}

}  // namespace pullback::python
