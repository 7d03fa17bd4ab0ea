#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/file.h"

// The files that travel with a model's weights.

namespace halftape::train {

using FileContents = std::map<std::string, std::string>;

/// Those with a standard name, which must be readable.
FileContents read_tokenizer(const io::Path& folder);
/// All others that are not weights, config.json or a run's own. What cannot be taken gets a warning.
FileContents read_other_companions(const io::Path& folder);

bool is_same_folder(const io::Path& a, const io::Path& b);
/// The name of a file that shows a model or an adapter to be there. Null if there is none.
const char* model_file_in(const io::Path& folder);

/// What would be taken for part of a new model in that folder, though it belongs to the old one.
std::vector<std::string> remains_of_model(const io::Path& folder);

/// `name` if it leads neither out of a folder nor through a hidden one, else its last part.
io::Path inside_folder(const io::Path& name);

}  // namespace halftape::train
