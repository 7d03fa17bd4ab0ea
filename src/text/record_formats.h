#pragma once

#include <halftape/train/chat.h>

#include "text/record_file.h"

namespace halftape::train {

/// The tokens of a record in any of the five formats. An error does not say where the record is.
Example example_of_record(const RecordJson& record, const TextFormat& format);

}  // namespace halftape::train
