#pragma once

#if HALFTAPE_SANITIZE
#include <sanitizer/asan_interface.h>
#define HT_TELL_ASAN(call) call
#else
#define HT_TELL_ASAN(call)
#endif
