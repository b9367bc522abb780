#pragma once

#include <pullback/pullback_c.h>
#include <stdio.h>
#include <stdlib.h>

/* Ends the program with the library's message unless `status` is PULLBACK_OK. */
static inline void check(pullback_status status) {
  if (status == PULLBACK_OK) return;
  fprintf(stderr, "error: %s\n", pullback_last_error());
  exit(1);
}
