#pragma once

#include <halftape/dist/group.h>

#include <chrono>
#include <memory>

namespace halftape::dist {

/// Ranks with one GPU each.
class NcclEngine : public Group {
 public:
  using Group::Group;
  /// Every rank calls it, once all have loaded NCCL.
  virtual void connect(Group& hosts) = 0;
};

std::unique_ptr<NcclEngine> load_nccl(const Place& place, Device device,
                                      std::chrono::duration<double> timeout);

}  // namespace halftape::dist
