// The parts of CLBlast that we call. See api.h.
#pragma once

#include "backends/gpu/opencl/api.h"

#ifdef PULLBACK_VENDOR_HEADERS
#include <clblast_c.h>
#else
enum CLBlastStatusCode { CLBlastSuccess = 0, CLBlastNotImplemented = -1024 };
enum CLBlastLayout { CLBlastLayoutRowMajor = 101 };
enum CLBlastTranspose { CLBlastTransposeNo = 111, CLBlastTransposeYes = 112 };

CLBlastStatusCode CLBlastSgemm(CLBlastLayout layout, CLBlastTranspose a_turns,
                               CLBlastTranspose b_turns, size_t rows, size_t columns, size_t depth,
                               float alpha, cl_mem a, size_t a_offset, size_t a_leading, cl_mem b,
                               size_t b_offset, size_t b_leading, float beta, cl_mem c,
                               size_t c_offset, size_t c_leading, cl_command_queue* queue,
                               cl_event* event);
CLBlastStatusCode CLBlastDgemm(CLBlastLayout layout, CLBlastTranspose a_turns,
                               CLBlastTranspose b_turns, size_t rows, size_t columns, size_t depth,
                               double alpha, cl_mem a, size_t a_offset, size_t a_leading, cl_mem b,
                               size_t b_offset, size_t b_leading, double beta, cl_mem c,
                               size_t c_offset, size_t c_leading, cl_command_queue* queue,
                               cl_event* event);
#endif
