# Writes the linker script that exports only what the public headers declare.
#
# cmake -DNM=... -DLIBRARY=... -DHEADERS=... -DSCRIPT=... -P public_symbols.cmake
#
# A symbol of the full library is public if the headers have each name that it takes from our
# namespaces, and it lies in none of the inner ones whose names they happen to have.
cmake_minimum_required(VERSION 3.22)

file(GLOB_RECURSE headers ${HEADERS}/*.h)
foreach(header IN LISTS headers)
  file(READ ${header} text)
  string(REGEX REPLACE "(//|#include)[^\n]*" "" text "${text}")
  string(REGEX MATCHALL "[A-Za-z_][A-Za-z_0-9]*" words "${text}")
  foreach(word IN LISTS words)
    set(declared_${word} ON)
  endforeach()
endforeach()

function(list_symbols result)
  execute_process(COMMAND ${NM} --dynamic --defined-only --no-sort ${ARGN} ${LIBRARY}
    OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE "[][;]" "|" text "${text}")
  string(REGEX MATCHALL "[^\n]+" lines "${text}")
  set(${result} "${lines}" PARENT_SCOPE)
endfunction()
list_symbols(mangled)
list_symbols(readable --demangle)

set(exported "")
foreach(symbol line IN ZIP_LISTS mangled readable)
  if(NOT line MATCHES "^[0-9a-f]+ (T |. (typeinfo|typeinfo name|vtable) for )pullback(_|::)"
     OR line MATCHES "^[^(]*pullback::(data|detail|ir|ops|runtime|train)::")
    continue()
  endif()
  string(REGEX MATCHALL "pullback(::~?[A-Za-z_0-9]+)+" names "${line}")
  string(REGEX MATCHALL "[A-Za-z_0-9]+" words "${names}")
  set(public ON)
  foreach(word IN LISTS words)
    if(NOT declared_${word})
      set(public OFF)
    endif()
  endforeach()
  if(public)
    string(REGEX REPLACE ".* " "" symbol "${symbol}")
    string(APPEND exported "    ${symbol};\n")
  endif()
endforeach()
file(WRITE ${SCRIPT} "{\n  global:\n${exported}  local: *;\n};\n")
