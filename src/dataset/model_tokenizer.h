#pragma once

#include <string>

#include "data/json.h"
#include "data/tokenizer.h"
#include "graph/module.h"
#include "pullback/data.h"

namespace pullback::dataset {

/// A model's tokeniser, with the files that describe it.
class ModelTokenizer : public data::Tokenizer {
 public:
  /// `file` is the text of a `tokenizer.json`. Errors name `place`.
  static ModelTokenizer parse(std::string place, std::string file, data::Json config);

  /// Adds it to `Examples::preprocessing`, so that the tuned model keeps it.
  void store_in(data::Json& preprocessing) const;

  /// What messages call it: a path, or "the tokeniser of model.onnx".
  std::string place;
  /// Of `tokenizer_config.json`: the sides, the limit, the chat template, and special tokens such
  /// as "bos_token", each as a string.
  data::Json config;

 private:
  ModelTokenizer(const data::Json& file, const data::Json& settings) : Tokenizer(file, settings) {}

  std::string file_;
};

/// The tokeniser that `options` names, or that is stored with the model, or that lay beside it.
/// It is parsed anew by each call.
ModelTokenizer tokenizer_for(const ir::Module& module, const DataOptions& options = {});

/// Whether `tokenizer_for` has one to find.
bool has_tokenizer(const ir::Module& module, const DataOptions& options = {});

/// Gives the files that `store_in` added to `preprocessing` keys of their own in the metadata. The
/// preprocessing is parsed often, and they are large.
void move_tokenizer_to_metadata(data::Json& preprocessing, ir::Module& module);

}  // namespace pullback::dataset
