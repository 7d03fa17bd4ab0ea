#pragma once

#include <string>
#include <typeinfo>

namespace halftape::emulator {

/// The type of the kernel that is running, which names its job. Null between kernels.
inline const std::type_info* running_kernel = nullptr;

/// Prints what went wrong, and in which kernel, block and thread.
void report_fault(const std::string& what);
/// Prints it, and ends the process.
[[noreturn]] void fault(const std::string& what);
/// A GPU faults on any access that is not aligned to its own size.
void require_aligned(const void* address, std::size_t bytes);

}  // namespace halftape::emulator
