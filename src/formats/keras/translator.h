#pragma once

#include "formats/keras/call.h"
#include "formats/keras/contents.h"

namespace pullback::keras {

/// Ends the reason why a custom object is unsupported.
inline constexpr std::string_view kSupplyIt =
    ", which is Python code; give it to load() among the custom_objects";

/// Adds the layers of a file to a module. Inner models are inlined.
class KerasTranslator {
 public:
  KerasTranslator(const KerasContents& contents, ir::Module& module, const LoadOptions& options)
      : contents_(contents), module_(module), options_(options) {}

  /// Adds the whole model, with its inputs and outputs.
  ValueSources translate();

  [[nodiscard]] ir::Module& module() const { return module_; }
  [[nodiscard]] const KerasContents& contents() const { return contents_; }
  [[nodiscard]] const KerasVersion& version() const { return contents_.version; }

  /// The outputs of a layer within another, or within a setting. Throws `Unsupported`.
  std::vector<Masked> call_or_throw(const KerasLayer& layer, LayerArguments arguments);
  /// The value of a weight, which is one however often its layer is called.
  Tensor variable(const LayerWeight& weight, bool is_frozen);
  /// What the user has supplied under this name, or null.
  [[nodiscard]] const std::function<Tensors(const Tensors&)>* custom_object(
      const std::string& name) const;

 private:
  std::vector<Masked> call(const KerasLayer& layer, LayerArguments arguments);
  std::vector<Masked> call_supplied(const std::function<Tensors(const Tensors&)>& function,
                                    const LayerCall& call);
  std::vector<Masked> run_model(const KerasLayer& model, const std::vector<Masked>& inputs,
                                const LayerArguments& outer);
  Tensor add_input(const KerasLayer& layer);
  void choose_names();
  void name_outputs(const KerasLayer& model, LayerPort call, std::vector<Masked>& outputs);

  const KerasContents& contents_;
  ir::Module& module_;
  const LoadOptions& options_;
  std::map<std::string, Tensor> variables_;
  /// For those of the outermost model's values that do not go by their layers' names.
  std::map<LayerPort, std::string> chosen_names_;
  /// The calls of inner models that are being inlined, and how many wrappers are around them.
  CallPath path_;
  int wrappers_ = 0;
  ValueSources sources_;
};

}  // namespace pullback::keras
