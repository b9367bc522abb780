/* Pullback for C, and for any language that can call C. docs/c-api.md has examples.
 *
 * Values are addressed by name. Arrays are dense and row-major: the last axis varies fastest.
 * A function that can fail returns a status; it then leaves its results as they were, and
 * `pullback_last_error` says why. Any thread may use a graph; a session or trainer serves one
 * thread at a time. Handles may be freed in any order, and freeing NULL does nothing.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum pullback_status {
  PULLBACK_OK = 0,
  PULLBACK_ERROR = 1,            /* A bad file, name, shape or value. */
  PULLBACK_INVALID_ARGUMENT = 2, /* A null pointer, or a number that makes no sense. */
  PULLBACK_BUFFER_TOO_SMALL = 3,
  PULLBACK_OUT_OF_MEMORY = 4
} pullback_status;

/* A bool takes one byte. A value may have a type beyond these, which then cannot be bound. */
typedef enum pullback_dtype {
  PULLBACK_BOOL = 0,
  PULLBACK_INT8 = 1,
  PULLBACK_INT16 = 2,
  PULLBACK_INT32 = 3,
  PULLBACK_INT64 = 4,
  PULLBACK_UINT8 = 5,
  PULLBACK_UINT16 = 6,
  PULLBACK_UINT32 = 7,
  PULLBACK_UINT64 = 8,
  PULLBACK_FLOAT16 = 9,
  PULLBACK_BFLOAT16 = 10,
  PULLBACK_FLOAT32 = 11,
  PULLBACK_FLOAT64 = 12,
  PULLBACK_OTHER_DTYPE = 255
} pullback_dtype;

/* The lists of values that a graph has. */
typedef enum pullback_role {
  PULLBACK_INPUTS = 0,
  PULLBACK_OUTPUTS = 1,
  PULLBACK_PARAMETERS = 2
} pullback_role;

typedef struct pullback_graph pullback_graph;
typedef struct pullback_session pullback_session;
typedef struct pullback_trainer pullback_trainer;

/* The message of this thread's last failure, valid until its next one. Never NULL. */
const char* pullback_last_error(void);

/* The library's version, such as "0.1.0". */
const char* pullback_version(void);

/* Reads an ONNX, TensorFlow or SameDiff model. */
pullback_status pullback_graph_load(const char* path, pullback_graph** graph);

/* The same from a file's bytes, which are copied. The model cannot refer to other files. */
pullback_status pullback_graph_load_memory(const void* bytes, size_t size, pullback_graph** graph);

/* A copy that computes in another float type: PULLBACK_FLOAT64 for a solver. */
pullback_status pullback_graph_astype(const pullback_graph* graph, pullback_dtype dtype,
                                      pullback_graph** copy);

/* Writes the file that was loaded, with the current weights. */
pullback_status pullback_graph_save(const pullback_graph* graph, const char* path);

/* Writes `count` values, derivatives too, as an ONNX model; with none, the graph's outputs. */
pullback_status pullback_graph_export_onnx(const pullback_graph* graph, const char* path,
                                           const char* const* names, int count);

/* A line for each thing that this thread's last save or export left out, or no longer needs. It is
 * valid until the next one. Never NULL. */
const char* pullback_last_notes(void);

void pullback_graph_free(pullback_graph* graph);

/* How many inputs, outputs or trainable weights there are. */
pullback_status pullback_graph_count(const pullback_graph* graph, pullback_role role, int* count);

/* The name of one of them, counted from 0. It lasts as long as `graph`. */
pullback_status pullback_graph_name(const pullback_graph* graph, pullback_role role, int index,
                                    const char** name);

/* A value's type. `shape` has room for `capacity` lengths; -1 is a length or rank that is not
 * known before the run. `dtype`, `rank` and `shape` may each be NULL. */
pullback_status pullback_graph_type(const pullback_graph* graph, const char* name,
                                    pullback_dtype* dtype, int* rank, int64_t* shape, int capacity);

/* The next three add a value called `name`, which can be run, exported and differentiated again. */

/* The derivative of sum(of * cotangent) by `wrt`, shaped like `wrt`. `cotangent` names a value, or
 * else a new input shaped like `of`; NULL means ones. */
pullback_status pullback_graph_add_gradient(pullback_graph* graph, const char* of, const char* wrt,
                                            const char* cotangent, const char* name);

/* The Jacobian, whose shape is that of `of` followed by that of `wrt`. With n elements in `wrt`,
 * element i * n + j is d of[i] / d wrt[j]; Fortran sees that as J(j, i). With `batched`, the first
 * axis of both counts examples, and there is one Jacobian for each. */
pullback_status pullback_graph_add_jacobian(pullback_graph* graph, const char* of, const char* wrt,
                                            int batched, const char* name);

/* The Hessian of a value with one element, whose shape is that of `wrt` twice. */
pullback_status pullback_graph_add_hessian(pullback_graph* graph, const char* of, const char* wrt,
                                           const char* name);

/* A session runs a graph between buffers that are bound once. `threads` is 0 for all cores. */
pullback_status pullback_session_create(const pullback_graph* graph, int threads,
                                        pullback_session** session);

/* Makes each run read the value `name` from `data`, until the name is bound again. Floats of
 * another width, and integers, are converted. */
pullback_status pullback_session_bind_input(pullback_session* session, const char* name,
                                            pullback_dtype dtype, int rank, const int64_t* shape,
                                            const void* data);

/* Makes each run write the value `name` to `data`, which has room for `capacity` elements. Floats
 * are converted to `dtype`; other values must have it. */
pullback_status pullback_session_bind_output(pullback_session* session, const char* name,
                                             pullback_dtype dtype, int64_t capacity, void* data);

/* Makes each later run draw the same random numbers, until the seed is set again. A gradient from
 * one run then belongs to the values from another. Otherwise each run draws anew. */
pullback_status pullback_session_set_seed(pullback_session* session, uint64_t seed);

/* Computes the bound outputs. The first run with given shapes plans; later ones do not allocate.
 * After PULLBACK_BUFFER_TOO_SMALL, `pullback_session_output_shape` says what is needed. */
pullback_status pullback_session_run(pullback_session* session);

/* The shape that a bound output had in the last run. `shape` has room for `capacity` lengths. */
pullback_status pullback_session_output_shape(const pullback_session* session, const char* name,
                                              int* rank, int64_t* shape, int capacity);

void pullback_session_free(pullback_session* session);

/* A trainer changes the graph's trainable weights in place. `loss` is "cross_entropy", "mse" or
 * another of the command's; `optimizer` is "sgd", "adam", "adamw" or "rmsprop". */
pullback_status pullback_trainer_create(pullback_graph* graph, const char* loss,
                                        const char* optimizer, double rate, int threads,
                                        pullback_trainer** trainer);

/* As for a session. */
pullback_status pullback_trainer_bind_input(pullback_trainer* trainer, const char* name,
                                            pullback_dtype dtype, int rank, const int64_t* shape,
                                            const void* data);

/* Learns from the bound inputs and these labels: integers for classes, floats for values. `loss`,
 * unless NULL, gets the mean loss before the update. A step that fails changes no weight. */
pullback_status pullback_trainer_step(pullback_trainer* trainer, pullback_dtype dtype, int rank,
                                      const int64_t* shape, const void* labels, double* loss);

void pullback_trainer_free(pullback_trainer* trainer);

#ifdef __cplusplus
}
#endif
