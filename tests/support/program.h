#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>

#include "support/resources.h"

namespace halftape {

/// One run of the halftape program, with any GPU hidden from it. `prefix` may set variables or name a
/// launcher.
struct ProgramRun {
  explicit ProgramRun(const std::string& arguments, const std::string& prefix = "",
                      const std::string& program = HALFTAPE_PROGRAM) {
    const ScratchFolder folder;
    const std::string command = "cd '" + folder.path().string() + "' && CUDA_VISIBLE_DEVICES= " + prefix +
                                " '" + program + "' " + arguments + " >out 2>err";
    const int result = std::system(command.c_str());
    status = WIFEXITED(result) ? WEXITSTATUS(result) : -1;
    out = folder.read("out");
    err = folder.read("err");
  }

  nlohmann::json json() const { return nlohmann::json::parse(out); }

  int status = 0;
  std::string out;
  std::string err;
};

}  // namespace halftape
