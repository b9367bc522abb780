#include "formats/tensorflow/patches.h"

namespace pullback::tensorflow {

using protobuf::Builder;
using protobuf::Field;
using protobuf::Message;

void Patches::replace(const Message& tensor, const Array& value) {
  patches_[tensor.bytes().data()] = {Patch::kTensor, tensor, value};
}

void Patches::replace(std::string_view string, std::string contents) {
  std::string text = print_string(contents);
  patches_[string.data()] = {
      .kind = Patch::kString, .binary = std::move(contents), .text = std::move(text)};
}

void Patches::append(const Message& message, std::string_view type, const std::string& fields) {
  Patch& patch =
      patches_.try_emplace(message.bytes().data(), Patch{Patch::kAppended}).first->second;
  patch.binary += encode_fields(fields, type);
  // The line before may end in a comment.
  patch.text += '\n' + fields + '\n';
}

/// Rewrites only the messages that hold a patch, so it needs no schema.
Builder Patches::patched(const Message& message) const {
  Builder result = protobuf::rewrite(message, [&](const Field& field, Builder& out) {
    if (field.wire() != protobuf::Wire::kBytes) return false;
    const std::string_view bytes = field.bytes();
    const auto next = patches_.lower_bound(bytes.data());
    if (next == patches_.end() || next->first >= bytes.data() + bytes.size()) return false;
    const Patch& patch = next->second;
    if (next->first != bytes.data() || patch.kind == Patch::kAppended) {
      out.message(field.number(), patched(field.message()));
    } else if (patch.kind == Patch::kTensor) {
      out.message(field.number(), encode_tensor(patch.old, patch.value));
    } else {
      out.bytes(field.number(), patch.binary);
    }
    return true;
  });
  if (const auto own = patches_.find(message.bytes().data()); own != patches_.end()) {
    for (const Field& field : Message(own->second.binary)) result.keep(field);
  }
  return result;
}

void Patches::write(std::string_view file, const EncodedText* encoded,
                    protobuf::ByteSink sink) const {
  if (encoded == nullptr) return patched(Message(file)).write(sink);
  // Each patch with the text that it replaces. What is appended goes before the closing brace.
  std::map<const char*, std::pair<size_t, const Patch*>> places;
  for (const auto& [address, patch] : patches_) {
    const size_t offset = address - encoded->binary.data();
    std::string_view old = offset == 0 ? file.substr(file.size()) : encoded->sources.at(offset);
    if (patch.kind == Patch::kAppended && offset > 0) old = old.substr(old.size() - 1, 0);
    places[old.data()] = {old.size(), &patch};
  }
  const char* kept = file.data();
  for (const auto& [start, place] : places) {
    const Patch& patch = *place.second;
    sink({kept, start});
    sink(patch.kind == Patch::kTensor ? print_tensor(patch.old, patch.value) : patch.text);
    kept = start + place.first;
  }
  sink({kept, file.data() + file.size()});
}

}  // namespace pullback::tensorflow
