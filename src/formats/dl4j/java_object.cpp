#include "formats/dl4j/java_object.h"

#include <algorithm>
#include <cmath>

#include "data/text.h"
#include "tensor/fail.h"

namespace pullback::dl4j {
namespace {

struct OldName {
  std::string_view old;
  std::string_view type;
};

/// Any other class went by its own name.
constexpr OldName kOldNames[] = {
    {"activation", "ActivationLayer"},
    {"autoEncoder", "AutoEncoder"},
    {"batchNormalization", "BatchNormalization"},
    {"convolution", "ConvolutionLayer"},
    {"convolution1d", "Convolution1DLayer"},
    {"dense", "DenseLayer"},
    {"dropout", "DropoutLayer"},
    {"ElementWiseMult", "ElementWiseMultiplicationLayer"},
    {"embedding", "EmbeddingLayer"},
    {"GlobalPooling", "GlobalPoolingLayer"},
    {"gravesBidirectionalLSTM", "GravesBidirectionalLSTM"},
    {"gravesLSTM", "GravesLSTM"},
    {"localResponseNormalization", "LocalResponseNormalization"},
    {"loss", "LossLayer"},
    {"output", "OutputLayer"},
    {"rnnoutput", "RnnOutputLayer"},
    {"subsampling", "SubsamplingLayer"},
    {"subsampling1d", "Subsampling1DLayer"},
    {"zeroPadding", "ZeroPaddingLayer"},
    {"zeroPadding1d", "ZeroPadding1DLayer"},
    {"cnnToFeedForward", "CnnToFeedForwardPreProcessor"},
    {"cnnToRnn", "CnnToRnnPreProcessor"},
    {"composableInput", "ComposableInputPreProcessor"},
    {"feedForwardToCnn", "FeedForwardToCnnPreProcessor"},
    {"feedForwardToRnn", "FeedForwardToRnnPreProcessor"},
    {"rnnToCnn", "RnnToCnnPreProcessor"},
    {"rnnToFeedForward", "RnnToFeedForwardPreProcessor"},
    {"Identity", "ActivationIdentity"},
    {"Sigmoid", "ActivationSigmoid"},
    {"Softmax", "ActivationSoftmax"},
    {"BinaryXENT", "LossBinaryXENT"},
    {"MCXENT", "LossMCXENT"},
    {"MSE", "LossMSE"},
};

const Json& null_json() {
  static const Json kNull;
  return kNull;
}

std::string_view simple_name(std::string_view java_class) {
  return java_class.substr(java_class.rfind('.') + 1);
}

int64_t checked_length(std::string_view key, const Json& value, int64_t least) {
  if (!value.is_integer() || value.integer() < least || value.integer() > INT32_MAX)
    fail("\"{}\" cannot be {}", key, value.dump().substr(0, 40));
  return value.integer();
}

}  // namespace

JavaObject::JavaObject() : JavaObject(null_json()) {}

JavaObject::JavaObject(const Json& json) : json_(&json), fields_(&json) {
  if (!defined()) return;
  if (const Json& java_class = json["@class"]; !java_class.is_null()) {
    const std::string_view name = java_class.text();
    const bool is_own = name.starts_with("org.deeplearning4j.") || name.starts_with("org.nd4j.");
    type_ = is_own ? simple_name(name) : name;
    return;
  }
  if (json.members().size() != 1 || !json.members()[0].second.is_object())
    fail("this object does not name its class: {}", json.dump().substr(0, 60));
  const auto& [name, fields] = json.members()[0];
  const auto* known = std::ranges::find(kOldNames, name, &OldName::old);
  type_ = known != std::end(kOldNames) ? known->type : name;
  fields_ = &fields;
}

std::string JavaObject::type_without(std::string_view prefix) const {
  return data::fold_case(type_.substr(type_.starts_with(prefix) ? prefix.size() : 0));
}

const Json& JavaObject::operator[](std::string_view key) const {
  const auto alike = [](char a, char b) { return (a | ' ') == (b | ' '); };
  for (const auto& [name, value] : fields()) {
    if (std::ranges::equal(name, key, alike)) return value;
  }
  return null_json();
}

const Json& JavaObject::required(std::string_view key) const {
  if (!has(key)) fail("{} has no \"{}\"", type_, key);
  return (*this)[key];
}

JavaObject JavaObject::object(std::string_view key) const { return JavaObject(required(key)); }

double JavaObject::number(std::string_view key, std::optional<double> otherwise) const {
  if (otherwise && !has(key)) return *otherwise;
  const Json& value = required(key);
  if (!value.is_text()) return value.number();
  if (value.text() == "NaN") return NAN;
  if (value.text() == "Infinity") return INFINITY;
  if (value.text() == "-Infinity") return -INFINITY;
  fail("\"{}\" cannot be {}", key, value.dump().substr(0, 40));
}

std::string JavaObject::text(std::string_view key, const char* otherwise) const {
  return otherwise != nullptr && !has(key) ? otherwise : required(key).text();
}

bool JavaObject::flag(std::string_view key, bool otherwise) const {
  return has(key) ? (*this)[key].flag() : otherwise;
}

int64_t JavaObject::length(std::string_view key, int64_t least) const {
  return checked_length(key, required(key), least);
}

Shape JavaObject::lengths(std::string_view key, size_t count, int64_t least,
                          std::optional<int64_t> otherwise) const {
  Shape values;
  if (!(*this)[key].is_list()) {
    values.assign(count, otherwise && !has(key) ? *otherwise : length(key, least));
    return values;
  }
  const Json::List& list = (*this)[key].list();
  if (list.size() < count) fail("\"{}\" has {} numbers, not {}", key, list.size(), count);
  for (size_t i = 0; i < count; ++i) values.push_back(checked_length(key, list[i], least));
  return values;
}

JavaObject JavaObject::wrapped() const {
  return JavaObject((*this)[has("fwd") ? "fwd" : has("layer") ? "layer" : "underlying"]);
}

JavaObject JavaObject::innermost() const {
  return wrapped().defined() ? wrapped().innermost() : *this;
}

Json make_object(std::string_view java_class, Json::Members fields, bool old_form) {
  if (!old_form) {
    fields.emplace(fields.begin(), "@class", java_class);
    return Json::object(std::move(fields));
  }
  const std::string_view type = simple_name(java_class);
  const auto* known = std::ranges::find(kOldNames, type, &OldName::type);
  const std::string name(known != std::end(kOldNames) ? known->old : type);
  return Json::object({{name, Json::object(std::move(fields))}});
}

}  // namespace pullback::dl4j
