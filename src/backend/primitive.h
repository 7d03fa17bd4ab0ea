#pragma once

namespace halftape {
struct Work;
namespace kernels {
struct Queue;
}  // namespace kernels
}  // namespace halftape

/// Declares what a spec needs: its CPU code, its CUDA launch and its cost.
///
/// CPU results do not depend on the number of threads, since the shapes alone decide how sums are grouped.
/// A launch queues kernels on the current device, and neither allocates nor waits. The cost is the matmul
/// FLOPs, and the bytes that the spec cannot avoid touching.
#define HT_PRIMITIVE(Spec)                           \
  namespace cpu {                                    \
  void run(const Spec& spec);                        \
  }                                                  \
  namespace kernels {                                \
  void launch(const Queue& queue, const Spec& spec); \
  }                                                  \
  Work work_of(const Spec& spec)
