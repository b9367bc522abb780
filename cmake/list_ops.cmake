# Writes the header that declares every op, from the lines of the sources that define them. So code
# names an op by its constant, and a new op is written in one place.
#
# cmake -DSOURCES=<folder> -DHEADER=<file> -P list_ops.cmake
cmake_minimum_required(VERSION 3.22)

set(definition "^const (ir::)?Op (ops::)?(k[A-Za-z0-9]+)")
file(GLOB_RECURSE files ${SOURCES}/*.cpp)
foreach(file IN LISTS files)
  file(STRINGS ${file} lines REGEX "${definition}")
  string(REGEX MATCHALL "Op (ops::)?k[A-Za-z0-9]+[(]" found "${lines}")
  list(TRANSFORM found REPLACE "Op (ops::)?(.*)[(]" "\\2" OUTPUT_VARIABLE names)
  list(APPEND constants ${names})
endforeach()
list(SORT constants)
list(JOIN constants ";\nextern const ir::Op " declared)
list(JOIN constants ",\n    &" listed)

# This leaves the file untouched if it is the same, so that nothing is rebuilt.
file(CONFIGURE OUTPUT ${HEADER} @ONLY CONTENT [[
// Written by cmake/list_ops.cmake.
#pragma once

namespace pullback::ir {
class Op;
}

namespace pullback::ops {

extern const ir::Op @declared@;

inline constexpr const ir::Op* kAllOps[] = {
    &@listed@,
};

}  // namespace pullback::ops
]])
