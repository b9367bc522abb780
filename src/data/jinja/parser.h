#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pullback::data::jinja {

/// A node of a template's syntax tree. Beside each form are its `text` and its `parts`.
struct Syntax {
  enum Form {
    kAbsent,  // a part that was left out; as a value, undefined
    kNone,
    kBoolean,
    kInteger,
    kFloat,
    kString,       // its text
    kName,         // the name
    kList,         // the items
    kTuple,        // the items
    kDict,         // keys and values in turn
    kAttribute,    // the name; the object
    kItem,         // the object, the key
    kSlice,        // the object, start, stop, step
    kCall,         // the function, the arguments
    kFilter,       // the name; the operand, the arguments
    kTest,         // the name; the operand, the arguments
    kKeyword,      // an argument's or a parameter's name; its value or default
    kSpread,       // "*" or "**"; the arguments
    kUnary,        // the operator; the operand
    kBinary,       // the operator; the operands
    kComparison,   // the first operand, then a kUnary for each comparison with the next
    kConditional,  // the value, the condition, the other value
    kCapture,      // a block, whose output is the value

    kBlock,  // the statements
    kPrint,  // the value
    kIf,     // conditions and blocks in turn, then perhaps the block of `else`
    kFor,    // the target, the items, the condition, the block, the block of `else`
    kSet,    // the target, the value
    kScope,  // a block with variables of its own
    kMacro,  // the name; the block, then a kKeyword for each parameter
    kBreak,
    kContinue,
    kGeneration,  // the block
  };

  Form form = kAbsent;
  int line = 0;
  int height = 0;
  int64_t integer = 0;
  double real = 0;
  std::string text;
  std::vector<Syntax> parts;
};

/// The template as a block. After an error, `line` is where it lies.
Syntax parse(std::string_view source, int& line);

}  // namespace pullback::data::jinja
