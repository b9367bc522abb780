# The flags of the presets "sanitize" and "sanitize-threads", for Clang.

if(PULLBACK_SANITIZER STREQUAL "address")
  # The coverage counters cost little, and let one build serve the tests and the fuzzer.
  # The checks of each pointer add much to the build, and little to what ASan sees.
  add_compile_options(-fsanitize=address,undefined,fuzzer-no-link
    -fno-sanitize=vptr,function,null,alignment,pointer-overflow,object-size
    -fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth -fno-sanitize-address-use-after-scope)
  add_link_options(-fsanitize=address,undefined,fuzzer-no-link)
  add_compile_definitions(PULLBACK_RED_ZONES _GLIBCXX_ASSERTIONS)
elseif(PULLBACK_SANITIZER STREQUAL "thread")
  add_compile_options(-fsanitize=thread)
  add_link_options(-fsanitize=thread)
else()
  message(FATAL_ERROR "PULLBACK_SANITIZER is address or thread, not ${PULLBACK_SANITIZER}")
endif()
add_compile_options(-O1 -gline-tables-only -fno-omit-frame-pointer "SHELL:-Xclang -fno-pch-timestamp")
