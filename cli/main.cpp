#include <csignal>
#include <cstdio>
#include <new>

#include "command.h"
#include "output.h"
#include "process.h"

namespace pullback::cli {
namespace {

void run(int count, char** arguments) {
  Command program("Load a model file, run it, differentiate it, fine-tune it and write it back.",
                  "  pullback inspect model.onnx\n"
                  "  pullback run model.onnx -i x.npy -o y.npy\n"
                  "  pullback train model.onnx --data table.csv -o tuned.onnx\n"
                  "  pullback train --help");
  name_options_as_flags();
  add_commands(program);
  program.run(count, arguments);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw Error("cannot write to standard output");
}

int complain(const char* message, int status) {
  clear_progress();
  std::fprintf(stderr, "error: %s\n", printable(message).c_str());
  if (status == 2) std::fputs("Run with --help for the options.\n", stderr);
  return status;
}

int status_of(int count, char** arguments) {
  try {
    run(count, arguments);
    return 0;
  } catch (const UsageError& error) {
    return complain(error.what(), 2);
  } catch (const Interrupted& error) {
    return complain(error.what(), caught_signal() != 0 ? 128 + caught_signal() : 1);
  } catch (const std::bad_alloc&) {
    return complain("out of memory", 1);
  } catch (const std::exception& error) {
    return complain(error.what(), 1);
  }
}

}  // namespace
}  // namespace pullback::cli

int main(int count, char** arguments) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then fails a write, like a full disk.
  const int status = pullback::cli::status_of(count, arguments);
  pullback::cli::leave_job(status);
  return status;
}
