#pragma once

#include "text/jinja/syntax.h"
#include "text/jinja/template.h"

namespace halftape::jinja {

/// Keeps `line` at the line being run, for the caller's error message.
Text evaluate(const Syntax& syntax, const Inputs& inputs, int& line);

}  // namespace halftape::jinja
