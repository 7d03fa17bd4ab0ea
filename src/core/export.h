#pragma once

/// For an internal that one of halftape's libraries, or its program, uses from another. A shared build hides
/// all else that is not in a public header. An inline variable needs it too, or each library has its own.
#define HT_EXPORT __attribute__((visibility("default")))
