#pragma once

#include <halftape/homes.h>

namespace halftape {

/// Gives a device staging memory until the end of the scope.
struct Staging {
  Staging(Device where, std::size_t bytes) : device(where) { set_staging_bytes(device, bytes); }
  ~Staging() { set_staging_bytes(device, 0); }  // NOLINT(bugprone-exception-escape)
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  Device device;
};

}  // namespace halftape
