#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <string>

#include "support/resources.h"

namespace halftape {

/// One run of the halftape program, with any GPU hidden from it.
struct ProgramRun {
  explicit ProgramRun(const std::string& arguments, const std::string& environment = "") {
    const ScratchFolder folder;
    const auto read = [&](const char* name) {
      std::ifstream file(folder.path() / name);
      return std::string(std::istreambuf_iterator<char>(file), {});
    };
    const std::string command = "cd '" + folder.path().string() +
                                "' && CUDA_VISIBLE_DEVICES= " + environment + " '" HALFTAPE_PROGRAM "' " +
                                arguments + " >out 2>err";
    const int result = std::system(command.c_str());
    status = WIFEXITED(result) ? WEXITSTATUS(result) : -1;
    out = read("out");
    err = read("err");
  }

  nlohmann::json json() const { return nlohmann::json::parse(out); }

  int status = 0;
  std::string out;
  std::string err;
};

}  // namespace halftape
