// Special functions and the Fourier transform, from Eigen's unsupported modules.
#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>
#include <unsupported/Eigen/FFT>
#include <unsupported/Eigen/SpecialFunctions>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/loops.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

namespace functions = Eigen::numext;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

double log_gamma(double x) { return functions::lgamma(x); }

// Eigen's series step toward their range by ones, which would never end for these operands.
double zeta(double s, double q) {
  if (std::isnan(s) || !(q > -1e6)) return kNan;
  if (q == kInfinity && s > 1) return 0;
  if (s == kInfinity) return q > 1 ? 0 : q == 1 ? 1 : q > 0 ? kInfinity : kNan;
  return functions::zeta(s, q);
}

double polygamma(double n, double x) {
  if (!(n >= 0) || n != std::floor(n)) return kNan;
  if (n == 0) return functions::digamma(x);
  return (std::fmod(n, 2) == 0 ? -1 : 1) * std::tgamma(n + 1) * zeta(n + 1, x);
}

/// One tail of the gamma distribution. Eigen's series stop too early for a large `a`, where Temme's
/// expansion around the normal distribution takes over.
double gamma_tail(double a, double x, bool upper) {
  if (!(a > 0 && x >= 0)) return kNan;
  if (x == kInfinity) return upper ? 0 : 1;
  if (a < 1e4) return upper ? functions::igammac(a, x) : functions::igamma(a, x);
  const double side = upper ? 1 : -1;
  const double excess = x / a - 1;
  if (excess == -1) return upper ? 1 : 0;
  const double eta = std::copysign(std::sqrt(2 * (excess - std::log1p(excess))), excess);
  const double first = std::fabs(eta) < 0.01
                           ? -1. / 3 + eta * (1. / 12 + eta * (-2. / 135 + eta / 864))
                           : 1 / excess - 1 / eta;
  const double second = -1. / 540 + eta * (-1. / 288 + eta / 378);
  const double bell = std::exp(-a * eta * eta / 2) / std::sqrt(2 * std::numbers::pi * a);
  return std::erfc(side * eta * std::sqrt(a / 2)) / 2 +
         (bell > 0 ? side * bell * (first + second / a) : 0);
}

double igamma(double a, double x) { return gamma_tail(a, x, false); }
double igammac(double a, double x) { return gamma_tail(a, x, true); }

/// Newton's method on the logarithms of `x` and of its tail, where the function is concave.
double gamma_quantile(double a, double share) {
  constexpr double kLeast = std::numeric_limits<double>::min();
  if (!(a > 0 && a < kInfinity && share >= 0 && share < 1)) return kNan;
  const double near_normal =
      a * std::pow(1 - 1 / (9 * a) + functions::ndtri(share) / (3 * std::sqrt(a)), 3);
  double x = std::max(near_normal, std::exp((std::log(share) + log_gamma(a + 1)) / a));
  const bool upper = share > 0.5;
  for (int round = 0; round < 50 && x > kLeast && a < 1e9; ++round) {
    const double tail = gamma_tail(a, x, upper);
    const double slope = std::exp(a * std::log(x) - x - log_gamma(a)) / tail;
    const double step = (upper ? std::log(tail / (1 - share)) : std::log(share / tail)) / slope;
    x *= std::exp(std::clamp(step, -4.0, 4.0));
    if (!(std::fabs(step) > 1e-9)) break;
  }
  return std::max(x, kLeast);
}

double betainc(double a, double b, double x) {
  return a > 0 && b > 0 ? functions::betainc(a, b, x) : kNan;
}

double erfinv(double x) {
  const double size = std::fabs(x);
  if (!(size <= 1)) return kNan;
  double y = -functions::ndtri((1 - size) / 2) / std::numbers::sqrt2;
  // The subtraction from 1 loses a small operand's digits, which a step of Newton's method
  // restores.
  if (size < 0.5) y -= (std::erf(y) - size) * std::exp(y * y) / (2 * std::numbers::inv_sqrtpi);
  return std::copysign(y, x);
}

using Complex = std::complex<double>;

/// The forward transform of one length. Eigen's takes time in step with the length's prime factors,
/// so a length with a large one goes through Bluestein's convolution instead.
class Fft {
 public:
  explicit Fft(int64_t length) : length_(length) {
    int64_t rest = length;
    for (const int64_t factor : {2, 3, 5, 7, 11, 13}) {
      while (rest % factor == 0) rest /= factor;
    }
    const auto padded =
        rest == 1 ? length : static_cast<int64_t>(std::bit_ceil<std::uint64_t>(2 * length - 1));
    signal_.resize(padded);
    spectrum_.resize(padded);
    if (rest == 1) return;
    for (int64_t i = 0; i < length; ++i) {
      chirp_.push_back(
          std::polar(1.0, -std::numbers::pi * static_cast<double>(i * i % (2 * length)) /
                              static_cast<double>(length)));
      signal_[i] = signal_[(padded - i) % padded] =
          std::conj(chirp_[i]) / static_cast<double>(padded);
    }
    forward();
    filter_ = spectrum_;
  }

  void operator()(Complex* x) {
    std::fill(std::copy_n(x, length_, signal_.begin()), signal_.end(), 0);
    for (size_t i = 0; i < chirp_.size(); ++i) signal_[i] *= chirp_[i];
    forward();
    if (!chirp_.empty()) {
      for (size_t i = 0; i < filter_.size(); ++i) signal_[i] = std::conj(spectrum_[i] * filter_[i]);
      forward();
      for (size_t i = 0; i < chirp_.size(); ++i) spectrum_[i] = std::conj(spectrum_[i]) * chirp_[i];
    }
    std::copy_n(spectrum_.begin(), length_, x);
  }

 private:
  void forward() {
    engine_.fwd(spectrum_.data(), signal_.data(), static_cast<Eigen::Index>(signal_.size()));
  }

  int64_t length_;
  Eigen::FFT<double> engine_;
  std::vector<Complex> signal_;
  std::vector<Complex> spectrum_;
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
};

void fourier(ir::Call& call) {
  const Array data = clone(call.input(), DType::kFloat64, *call.environment.scratch);
  const int64_t length = data.shape[data.rank() - 2];
  const bool inverse = call.attributes.flag("inverse");
  // At length 1 there is nothing to do, and Eigen would crash.
  parallel_for(length > 1 ? data.size() / (2 * length) : 0, 40 * length, [&](const Share& share) {
    Fft transform(length);
    for (int64_t row = share.begin; row < share.end; ++row) {
      Complex* x = data.as<Complex>() + row * length;
      transform(x);
      if (inverse) std::reverse(x + 1, x + length);
    }
  });
  copy(data, call.allocate());
}

}  // namespace

ir::Kernels special_kernels() { return {{ops::kFourier, fourier}}; }

void add_special_loops(LoopTable& table) {
  table.add(DType::kFloat64, {
                                 {ops::kLgamma, each<log_gamma>},
                                 {ops::kPolygamma, each<polygamma>},
                                 {ops::kZeta, each<zeta>},
                                 {ops::kIgamma, each<igamma>},
                                 {ops::kIgammac, each<igammac>},
                                 {ops::kGammaQuantile, each<gamma_quantile>},
                                 {ops::kBetainc, each<betainc>},
                                 {ops::kErfinv, each<erfinv>},
                             });
}

}  // namespace pullback::cpu
