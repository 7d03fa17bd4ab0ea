#pragma once

#include "text/jinja/value.h"

namespace halftape::jinja {

/// `object.name`, where a method hides a key of the same name.
Value attribute_of(const Value& object, const Value& name);
/// `object[key]`, where a key hides a method.
Value item_of(const Value& object, const Value& key);
/// `object[start:stop:step]`, with `none` for what is left out.
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace halftape::jinja
