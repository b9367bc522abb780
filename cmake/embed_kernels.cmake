# Writes the source that defines `gpu::kernel_files`, from the GPU's kernels.
#
# cmake -DFOLDER=<folder> -DOUTPUT=<file> -P embed_kernels.cmake
cmake_minimum_required(VERSION 3.22)

file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*.cl)
file(WRITE ${OUTPUT} [[
// Written by cmake/embed_kernels.cmake.
#include "backends/gpu/kernel_source.h"

std::span<const pullback::gpu::KernelFile> pullback::gpu::kernel_files() {
  static constexpr KernelFile kFiles[] = {
]])
foreach(name IN LISTS names)
  file(READ ${FOLDER}/${name} text)
  file(APPEND ${OUTPUT} "{\"${name}\", R\"kernels(${text})kernels\"},\n")
endforeach()
file(APPEND ${OUTPUT} "  };\n  return kFiles;\n}\n")
