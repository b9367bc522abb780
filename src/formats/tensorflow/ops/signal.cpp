// Fourier transforms, and the way into and out of complex numbers.
#include "formats/tensorflow/node.h"
#include "pullback/ops/fft.h"
#include "pullback/ops/linalg.h"

namespace pullback::tensorflow {
namespace {

Tensor real(const Tensor& x) { return take(x, 0, -1); }
Tensor imaginary(const Tensor& x) { return take(x, 1, -1); }
Tensor angle(const Tensor& x) { return atan2(imaginary(x), real(x)); }
Tensor conjugate(const Tensor& x) { return stack({real(x), -imaginary(x)}, -1); }
Tensor magnitude(const Tensor& x) { return linalg::norm(x, 2, -1); }

TfOutputs Complex(const TfNode& node) {
  const Tensor shape = broadcast_shapes(shape_of(node.input(0)), shape_of(node.input(1)));
  return stack({broadcast_to(node.input(0), shape), broadcast_to(node.input(1), shape)}, -1);
}

/// The real transforms take their length as input 1.
template <Tensor (*kTransform)(const Tensor&, const std::optional<Operand>&, int64_t)>
TfOutputs transform(const TfNode& node) {
  if (node.input_count() == 1) return kTransform(node.input(), {}, -1);
  return kTransform(node.input(), ops::as_scalar(node.indices(1)), -1);
}

constexpr TfImporter on_complex(std::string_view name, TfOutputs (*import)(const TfNode&)) {
  return {.name = name, .import = import, .takes_complex = true};
}

}  // namespace

void add_signal_importers(Importers& table) {
  table.add({
      on_complex("Complex", Complex),
      on_complex("Real", unary<real>),
      on_complex("Imag", unary<imaginary>),
      on_complex("Angle", unary<angle>),
      on_complex("Conj", unary<conjugate>),
      on_complex("ComplexAbs", unary<magnitude>),
      on_complex("FFT", transform<fft::fft>),
      on_complex("IFFT", transform<fft::ifft>),
      on_complex("RFFT", transform<fft::rfft>),
      on_complex("IRFFT", transform<fft::irfft>),
  });
}

}  // namespace pullback::tensorflow
