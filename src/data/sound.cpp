#include "data/sound.h"

#ifdef PULLBACK_WITH_SNDFILE
#include <sndfile.h>
#endif
#ifdef PULLBACK_WITH_SOXR
#include <soxr.h>
#endif

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "data/storage.h"
#include "data/text.h"
#include "platform/mapped_file.h"
#include "platform/mutex.h"
#include "platform/once.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

using namespace std::string_view_literals;

Array new_samples(int64_t length, int64_t channels) {
  if (length > kMostSamples / channels)
    fail("a sound may have {} samples, not {} in each of {} channels", kMostSamples, length,
         channels);
  require_within(Limit::kUnpacked, length * channels * int64_t{sizeof(float)});
  return Array::empty(DType::kFloat32, {length, channels});
}

#ifdef PULLBACK_WITH_SNDFILE

/// Reads from memory, since libsndfile would look for other files beside one that it opens by name.
class SoundDecoder {
 public:
  explicit SoundDecoder(std::string_view bytes) : bytes_(bytes) {
    // The cause of a failure to open lies in a global.
    const std::lock_guard lock(platform::once([] { return platform::Mutex(); }));
    file_ = sf_open_virtual(&callbacks_, SFM_READ, &info_, this);
    if (file_ == nullptr) fail("it cannot be read as sound: {}", sf_strerror(nullptr));
  }
  SoundDecoder(const SoundDecoder&) = delete;
  SoundDecoder& operator=(const SoundDecoder&) = delete;
  ~SoundDecoder() { sf_close(file_); }

  Sound read() {
    if (info_.samplerate < kLowestSampleRate || info_.samplerate > kHighestSampleRate)
      fail("a sound cannot have a rate of {} Hz", info_.samplerate);
    if (info_.frames == SF_COUNT_MAX || is_cut_short()) fail("the sound is truncated");
    const Array samples = new_samples(info_.frames, info_.channels);
    const int64_t length = sf_readf_float(file_, samples.as<float>(), info_.frames);
    if (sf_error(file_) != SF_ERR_NO_ERROR) fail("the sound is damaged: {}", sf_strerror(file_));
    if (length < info_.frames && declares_length()) fail("the sound is truncated");
    if (length <= 0) fail("the sound is empty");
    for (const float sample : std::span(samples.as<float>(), length * info_.channels)) {
      if (!std::isfinite(sample)) fail("the sound holds {}", sample);
    }
    return {samples.narrowed(0, 0, length), info_.samplerate};
  }

 private:
  /// An MP3 file does so only with a tag in its first frame. Without one its length is estimated.
  [[nodiscard]] bool declares_length() const {
    constexpr int kMpeg = 0x230000;
    if ((info_.format & SF_FORMAT_TYPEMASK) != kMpeg) return true;
    constexpr size_t kId3Header = 10;
    size_t skipped = 0;
    if (bytes_.starts_with("ID3") && bytes_.size() >= kId3Header) {
      for (const char digit : bytes_.substr(6, 4)) skipped = skipped << 7 | (digit & 0x7f);
    }
    const std::string_view frame = bytes_.substr(std::min(skipped, bytes_.size()), 64);
    return frame.find("Xing") != std::string::npos || frame.find("Info") != std::string::npos;
  }

  /// libsndfile reads what there is, and tells only its log that the header promised more.
  [[nodiscard]] bool is_cut_short() const {
    std::string log(1 << 14, '\0');
    log.resize(sf_command(file_, SFC_GET_LOG_INFO, log.data(), static_cast<int>(log.size())));
    return std::ranges::any_of(split(log, '\n'), [](const std::string& line) {
      if (line.find("lacks an end-of-stream") != std::string::npos) return true;
      const bool is_data =
          line.starts_with("data") || line.starts_with("SSND") || line.starts_with("Data Size");
      const size_t claim = line.find(": ");
      const size_t correction = line.find("(should be ");
      if (!is_data || claim == std::string::npos || correction == std::string::npos) return false;
      int64_t declared = 0;
      int64_t found = 0;
      std::from_chars(&line[claim + 2], &line.back(), declared);
      std::from_chars(&line[correction + "(should be "sv.size()], &line.back(), found);
      // A program that writes to a pipe cannot know the length, and declares a huge one.
      constexpr int64_t kOpenEnded = 0x7f000000;
      return declared > found && declared < kOpenEnded;
    });
  }

  static SoundDecoder& self(void* pointer) { return *static_cast<SoundDecoder*>(pointer); }

  static sf_count_t seek(sf_count_t offset, int whence, void* pointer) {
    SoundDecoder& decoder = self(pointer);
    const int64_t from = whence == SEEK_SET   ? 0
                         : whence == SEEK_CUR ? decoder.position_
                                              : std::ssize(decoder.bytes_);
    if (offset < -from || offset > INT64_MAX - from) return -1;
    return decoder.position_ = from + offset;
  }

  static sf_count_t take(void* buffer, sf_count_t count, void* pointer) {
    SoundDecoder& decoder = self(pointer);
    if (count <= 0 || decoder.position_ >= std::ssize(decoder.bytes_)) return 0;
    const auto taken = static_cast<int64_t>(
        decoder.bytes_.copy(static_cast<char*>(buffer), count, decoder.position_));
    decoder.position_ += taken;
    return taken;
  }

  std::string_view bytes_;
  int64_t position_ = 0;
  SF_VIRTUAL_IO callbacks_{
      .get_filelen = [](void* pointer) -> sf_count_t { return std::ssize(self(pointer).bytes_); },
      .seek = seek,
      .read = take,
      .write = nullptr,
      .tell = [](void* pointer) -> sf_count_t { return self(pointer).position_; }};
  SF_INFO info_{};
  SNDFILE* file_ = nullptr;
};

Sound decode_sound(std::string_view bytes) { return SoundDecoder(bytes).read(); }

#else

Sound decode_sound(std::string_view /*bytes*/) {
  fail("this build reads no sound; install libsndfile1-dev and build again");
}

#endif

}  // namespace

bool starts_like_sound(std::string_view start) {
  if (start.size() < 12) return false;
  const std::string_view form = start.substr(8, 4);
  if (form == "WAVE") return start.starts_with("RIF") || start.starts_with("RF64");
  if (start.starts_with("FORM")) return form == "AIFF" || form == "AIFC";
  return std::ranges::any_of(std::array{"fLaC\0"sv, "fLaC\x80"sv, "OggS\0"sv, "ID3\2"sv, "ID3\3"sv,
                                        "ID3\4"sv, "\xff\xfb"sv, "\xff\xf3"sv, "\xff\xe3"sv,
                                        ".snd\0"sv, "caff\0"sv, "riff.\x91"sv, "NIST_1A\n"sv},
                             [&](std::string_view magic) { return start.starts_with(magic); });
}

Sound read_sound(const std::string& path) {
  const std::shared_ptr<const platform::MappedFile> file = platform::MappedFile::open(path);
  Sound sound;
  located(path, [&] { sound = decode_sound(file->bytes()); });
  return sound;
}

Sound mixed(const Sound& sound, int64_t channels) {
  const int64_t length = sound.samples.shape[0];
  const int64_t own = sound.samples.shape[1];
  if (own == channels) return sound;
  if (own > 1 && channels > 1) fail("the sound has {} channels, not 1 or {}", own, channels);
  const Array samples = new_samples(length, channels);
  const auto* in = sound.samples.as<float>();
  for (int64_t i = 0; i < length; ++i, in += own) {
    std::fill_n(samples.as<float>() + i * channels, channels,
                std::accumulate(in, in + own, 0.0F) / static_cast<float>(own));
  }
  return {samples, sound.rate};
}

Sound resampled(const Sound& sound, int64_t rate) {
  if (sound.rate == rate) return sound;
#ifdef PULLBACK_WITH_SOXR
  const int64_t channels = sound.samples.shape[1];
  const Array samples = new_samples(sound.length_at(rate), channels);
  fill_zeros(samples);  // libsoxr may round the length down.
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  // Its tables for the Fourier transform are globals, which the first caller sets up.
  const std::lock_guard lock(platform::once([] { return platform::Mutex(); }));
  const soxr_error_t error =
      soxr_oneshot(static_cast<double>(sound.rate), static_cast<double>(rate),
                   static_cast<unsigned>(channels), sound.samples.data, sound.samples.shape[0],
                   nullptr, samples.data, samples.shape[0], nullptr, nullptr, &quality, nullptr);
  if (error != nullptr) fail("the sound cannot be resampled: {}", error);
  return {samples, rate};
#else
  fail("this build cannot resample {} Hz to {} Hz; install libsoxr-dev and build again", sound.rate,
       rate);
#endif
}

}  // namespace pullback::data
