#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "autograd/saved.h"
#include "backend/math/functors.h"

// A cheap op can leave a recipe on its result's storage. An op that would save that result then saves the
// recipe, whose ingredients are on the tape anyway.

namespace halftape {

/// Runs the kernel that made the array, on the same values. A null slot gives an undefined array.
using Remake = std::function<Array(const std::vector<Array>& ingredients)>;

/// The recipe holds only while something else, such as the op's node, keeps the slots.
void offer_recipe(const Array& result, const Slots& ingredients, Remake remake);
void offer_recipe_from_weight(const Array& result, const Array& weight, Remake remake);
/// If `source` has a recipe, gives `result` that one followed by `step`.
void extend_recipe(const Array& result, const Array& source, std::function<Array(const Array&)> step);
/// The same for an elementwise step, which works in place where it can.
void extend_recipe_by_map(const Array& result, const Array& source, fn::Functor functor);

/// Null unless the array has a recipe that can be used here.
std::shared_ptr<SavedTensor> save_as_recipe(const Array& array);

}  // namespace halftape
