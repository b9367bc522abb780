#pragma once

#include "pullback/train.h"

// This process among others: signals, and the ranks of an MPI job.
namespace pullback::cli {

/// Whether Ctrl-C or SIGTERM has come. Until the first call they end the process at once, and so
/// does a second signal.
bool should_stop();
/// The signal's number, or 0.
int caught_signal();

/// Joins the job of mpirun or srun, if there is one, or else fails. All ranks but the first then
/// print nothing but errors.
Peers join_job();
/// Leaves the job; with a status that is not 0, ends it for all.
void leave_job(int status);

}  // namespace pullback::cli
