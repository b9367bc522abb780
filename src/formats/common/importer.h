#pragma once

#include <initializer_list>
#include <map>
#include <set>
#include <variant>

#include "formats/common/format.h"
#include "graph/builder.h"
#include "platform/once.h"
#include "tensor/fail.h"

// What the importers of every format are built on. An importer only translates: it calls op
// functions, and takes shapes from `shape_of` rather than from static dimensions.
namespace pullback::formats {

/// A valid file asks for something that Pullback does not implement. The message is the reason, as
/// in "complex64". Loaders catch it and add an `unsupported_node`, so the load goes on.
class Unsupported : public Error {
 public:
  using Error::Error;
};

/// Adds a node in place of the foreign `op`, which fails only the runs and gradients that need it.
/// `reason` is empty if the whole op is unsupported; `op` is empty too if the node only reads
/// another such node's result. Undefined inputs are dropped.
Tensors unsupported_node(ir::Module& module, std::string_view op, std::string_view reason = {},
                         Tensors inputs = {}, ir::Types types = {});

/// Calls `build` with `origin` on the nodes that it adds and on its errors.
template <class Build>
auto with_origin(const ir::Origin& origin, const Build& build) {
  const ir::Scope scope(origin);
  try {
    return build();
  } catch (const Error&) {
    ir::rethrow_from(origin);
  }
}

/// A file's node as its importer sees it. Each format derives a class, whose constructor tracks the
/// node's attributes and whose getters ignore what they return. So none is dropped by accident.
class ForeignNode {
 public:
  [[nodiscard]] ir::Module& module() const { return module_; }
  /// Data as a value of the graph. An op on data computes at once, so a number from the file must
  /// pass through here before it sizes an array.
  [[nodiscard]] Tensor literal(const Operand& data) const;

  /// Accepts an attribute, or one position of a list such as "input", that cannot change the
  /// result.
  void ignore(std::string_view name, size_t i = kNamed) const { unread_.erase({name, i}); }
  void ignore(std::initializer_list<std::string_view> names) const;
  /// Accepts the positions of `list` from `first` on.
  void ignore_from(std::string_view list, size_t first = 0) const;
  /// Throws `Unsupported`, naming something that was tracked and then neither read nor ignored.
  void refuse_unread() const;

 protected:
  explicit ForeignNode(ir::Module& module) : module_(module) {}

  /// Tracks an attribute, or one position of a list. Returns false if it is tracked already.
  bool track(std::string_view name, size_t i = kNamed) { return unread_.emplace(name, i).second; }
  /// The position of attribute `name`'s `value` among `options`. Throws `Unsupported`.
  static size_t position_of(std::string_view name, std::string_view value,
                            std::initializer_list<std::string_view> options);

 private:
  static constexpr size_t kNamed = SIZE_MAX;

  ir::Module& module_;
  mutable std::set<std::pair<std::string_view, size_t>> unread_;
};

/// What an importer returns. An output that the node does not want may be undefined or left off.
struct OpOutputs {
  OpOutputs(Tensor only) : values{std::move(only)} {}
  OpOutputs(Tensors all) : values(std::move(all)) {}
  OpOutputs(std::initializer_list<Tensor> all) : values(all) {}

  Tensors values;
};

template <class NodeType>
struct OpImporter {
  std::string_view name;
  OpOutputs (*import)(const NodeType&);
  /// The registered op that it corresponds to one-to-one, if any.
  const ir::Op* op = nullptr;
};

/// "domain.name", or the name alone for the default domain.
inline std::string qualified_name(std::string_view domain, std::string_view name) {
  return fmt::format("{}{}{}", domain, domain.empty() ? "" : ".", name);
}

/// The ops of one format. They come from the function `add_importers(ImporterTable&)` of the
/// format's namespace, which adds each family with `Options` that hold for all of it. An `Importer`
/// has at least the members of `OpImporter`.
template <class Importer, class Options = std::monostate>
class ImporterTable {
 public:
  struct Registered : Importer {
    Options options;
  };

  void add(std::initializer_list<Importer> family, Options options = {}) {
    add("", family, options);
  }
  void add(std::string_view domain, std::initializer_list<Importer> family, Options options = {}) {
    for (const Importer& importer : family) {
      if (!rows_.emplace(std::pair(domain, importer.name), Registered{importer, options}).second) {
        fail("{} has two importers", importer.name);
      }
    }
  }

  /// Null for an unsupported op.
  static const Registered* find(std::string_view name, std::string_view domain = {}) {
    const auto found = rows().find({domain, name});
    return found == rows().end() ? nullptr : &found->second;
  }

  static ForeignOps list() {
    ForeignOps ops;
    for (const auto& [key, row] : rows()) ops[qualified_name(key.first, key.second)] = row.op;
    return ops;
  }

 private:
  using DomainAndName = std::pair<std::string_view, std::string_view>;

  static const std::map<DomainAndName, Registered>& rows() {
    return platform::once([] {
      ImporterTable table;
      add_importers(table);
      return std::move(table.rows_);
    });
  }

  std::map<DomainAndName, Registered> rows_;
};

}  // namespace pullback::formats
