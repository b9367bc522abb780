// The tokeniser by itself, for the tests that compare it with the `tokenizers` package.
#include "tokenizer.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "data/json.h"
#include "data/tokenizer.h"

namespace pullback::python {
namespace {

using data::Tokenizer;
using Ids = std::vector<int64_t>;
using Texts = std::vector<std::string>;

nb::dict encode(const Tokenizer& tokenizer, const Texts& texts, bool words, bool special,
                int64_t max_tokens) {
  const data::EncodeOptions options = {special, max_tokens};
  const data::Encoding encoding = words ? tokenizer.encode_words(texts, options)
                                  : texts.size() == 2
                                      ? tokenizer.encode_pair(texts[0], texts[1], options)
                                      : tokenizer.encode(texts.at(0), options);
  std::vector<std::tuple<int64_t, int64_t, int64_t>> origins;
  for (const auto& [begin, end, index] : encoding.origins) origins.emplace_back(index, begin, end);
  nb::dict result;
  result["ids"] = encoding.ids;
  result["types"] = encoding.types;
  result["origins"] = origins;
  result["truncated"] = encoding.truncated;
  return result;
}

Texts stream(const Tokenizer& tokenizer, const Ids& ids, const Ids& context) {
  data::StreamDecoder decoder(tokenizer, context);
  Texts parts;
  for (const int64_t id : ids) parts.push_back(decoder.push(id));
  parts.push_back(decoder.finish());
  return parts;
}

}  // namespace

void bind_tokenizer(nb::module_& internal) {
  nb::class_<Tokenizer>(internal, "Tokenizer", "From the text of a tokenizer.json.")
      .def("__init__",
           [](Tokenizer* self, const std::string& file) {
             new (self) Tokenizer(data::Json::parse(file));
           })
      .def("encode", encode, "texts"_a, "words"_a = false, "special"_a = true, "max_tokens"_a = 0)
      .def(
          "decode",
          [](const Tokenizer& self, const Ids& ids, bool skip) { return self.decode(ids, skip); },
          "ids"_a, "skip_special"_a = true)
      .def("stream", stream, "ids"_a, "context"_a = Ids());
}

}  // namespace pullback::python
