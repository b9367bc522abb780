#pragma once

#include "backends/cpu/dense/microkernel.h"
#include "graph/kernel.h"

// What the kernels of products and convolutions share: their output, and its epilogue.
namespace pullback::cpu {

/// The epilogue's attributes, which are slow to look up on each call.
struct EpilogueSpec {
  /// Those of a `*_layer` op whose own operands number `operands`; for another op, none.
  EpilogueSpec(const ir::Call& call, size_t operands)
      : EpilogueSpec(call, call.attributes, operands) {}
  /// Those of one of the layers that an op consists of.
  EpilogueSpec(const ir::Call& call, const ir::Attributes& layer, size_t operands);

  /// The part of it that does not depend on where the result lies.
  template <class T>
  [[nodiscard]] Epilogue<T> epilogue(ir::Call& call) const {
    return {.bias = bias != 0 ? call.contiguous_input(bias).as<T>() : nullptr,
            .low = static_cast<T>(low),
            .high = static_cast<T>(high),
            .activation = activation,
            .slopes = slopes != 0 ? call.contiguous_input(slopes).as<T>() : nullptr};
  }

  size_t bias = 0;  ///< The index of that operand, or 0.
  size_t slopes = 0;
  size_t addend = 0;
  size_t gate = 0;
  size_t end;  ///< The index after its last operand.
  double low = -Epilogue<double>::kInfinity;
  double high = Epilogue<double>::kInfinity;
  Loop activation = nullptr;
};

/// An output, with the operands of its epilogue laid out as `Epilogue` needs them.
class LayerOutput {
 public:
  /// Makes output 0. It takes the addend's place if nothing else needs that.
  LayerOutput(ir::Call& call, const EpilogueSpec& spec, const Dims& strides, int64_t columns);

  template <class T>
  [[nodiscard]] T* data() const {
    return reinterpret_cast<T*>(output_);
  }

  template <class T>
  [[nodiscard]] Epilogue<T> epilogue() const {
    Epilogue<T> whole = spec_.epilogue<T>(call_);
    whole.addend = reinterpret_cast<const T*>(addend_);
    whole.gate = reinterpret_cast<const T*>(gate_);
    return whole;
  }

 private:
  ir::Call& call_;
  const EpilogueSpec& spec_;
  std::byte* output_ = nullptr;
  const std::byte* addend_ = nullptr;
  const std::byte* gate_ = nullptr;
};

/// Operand `i` if it is a packed weight, else null.
const Packed* packed_input(const ir::Call& call, size_t i);

/// The elements of a packed weight, or null.
template <class T>
WeightPointer<T> elements_of(const Packed* packed) {
  if (packed == nullptr) return {};
  return {packed->storage.data, packed->storage.dtype};
}

/// Operand 0, a weight to be packed, in its compute type.
Array weight_to_pack(const ir::Call& call);

/// Where the packed form of operand 0 is kept.
Allocator& allocator_for_packing(const ir::Call& call);

/// Makes `storage` output 0, as the packed form of operand 0. Its own dtype says how it is stored.
void set_packed_output(ir::Call& call, Array storage);

/// Where a plan's lengths are unknown, an addend may turn out larger than the product. This then
/// runs the layer's parts one by one, and returns true.
bool run_if_addend_is_larger(ir::Call& call);

/// The kernel of a `*_layer` op, from one that needs the product to have the result's shape.
template <auto kFused>
void layer_kernel(ir::Call& call) {
  // A fused run has left its plan in the cache.
  if (call.cache || !run_if_addend_is_larger(call)) kFused(call);
}

/// The kernel of an op on floats, from one for each compute type.
template <auto kSingle, auto kDouble>
void by_float_type(ir::Call& call) {
  return call.types[0].dtype == DType::kFloat32 ? kSingle(call) : kDouble(call);
}

}  // namespace pullback::cpu
