#include "saving/recipe.h"

#include <optional>

#include "backend/arrays.h"
#include "saving/checkpoint.h"

namespace halftape {
namespace {

struct Recipe final : StandIn {
  /// Nothing for a null slot.
  std::vector<std::optional<std::weak_ptr<SavedTensor>>> ingredients;
  std::shared_ptr<SavedTensor> weight;
  Remake remake;
  /// The checkpoint in which the ingredients were saved. Outside it, using them would replay it too early.
  std::uint64_t checkpoint = 0;
};

class Remaker final : public Restorer {
 public:
  Remaker(const Array& array, Slots ingredients, Remake remake)
      : history_(array.storage().history()),
        ingredients_(std::move(ingredients)),
        remake_(std::move(remake)) {}

  void restore(SavedTensor& slot, std::string_view op) override {
    std::vector<Array> values;
    for (const auto& ingredient : ingredients_) values.push_back(ingredient ? ingredient->get(op) : Array());
    const Array remade = remake_(values);
    remade.storage().set_history(history_);
    slot.set(slot.layout().on(remade.shared_storage()));
  }

  void prefetch() override {
    for (const auto& ingredient : ingredients_) {
      if (ingredient) ingredient->prefetch();
    }
  }

 private:
  Storage::History history_;
  Slots ingredients_;
  Remake remake_;
};

const Recipe* recipe_of(const Array& array) {
  return static_cast<const Recipe*>(array.storage().recipe().get());
}

std::shared_ptr<Recipe> make_recipe(const Slots& ingredients, Remake remake) {
  auto recipe = std::make_shared<Recipe>();
  for (const auto& slot : ingredients)
    recipe->ingredients.push_back(slot ? std::optional(std::weak_ptr(slot)) : std::nullopt);
  recipe->remake = std::move(remake);
  recipe->checkpoint = innermost_checkpoint();
  return recipe;
}

}  // namespace

void offer_recipe(const Array& result, const Slots& ingredients, Remake remake) {
  result.storage().set_recipe(make_recipe(ingredients, std::move(remake)));
}

void offer_recipe_from_weight(const Array& result, const Array& weight, Remake remake) {
  const auto slot = std::make_shared<SavedTensor>(weight);
  Slots slots;
  slots.push_back(slot);
  const std::shared_ptr<Recipe> recipe = make_recipe(slots, std::move(remake));
  recipe->weight = slot;
  result.storage().set_recipe(recipe);
}

void extend_recipe(const Array& result, const Array& source, std::function<Array(const Array&)> step) {
  const Recipe* first = recipe_of(source);
  if (first == nullptr) return;
  const auto recipe = std::make_shared<Recipe>(*first);
  recipe->remake = [remake = first->remake, view = source.on(nullptr),
                    step = std::move(step)](const auto& values) {
    const Array remade =
        view.on(remake(values).shared_storage());  // Its only holder, so `step` may reuse it.
    return step(remade);
  };
  result.storage().set_recipe(recipe);
}

void extend_recipe_by_map(const Array& result, const Array& source, fn::Functor functor) {
  if (recipe_of(source) == nullptr) return;
  extend_recipe(result, source, [functor, dtype = result.dtype()](const Array& remade) {
    Array mapped = arrays::reuse_or_empty(remade, dtype);
    arrays::map_into(mapped, functor, {remade});
    return mapped;
  });
}

std::shared_ptr<SavedTensor> save_as_recipe(const Array& array) {
  const Recipe* recipe = recipe_of(array);
  if (recipe == nullptr || !is_open(recipe->checkpoint)) return nullptr;
  Slots ingredients;
  for (const auto& ingredient : recipe->ingredients) {
    ingredients.push_back(ingredient ? ingredient->lock() : nullptr);
    if (ingredient && !ingredients[ingredients.size() - 1]) return nullptr;
  }
  return std::make_shared<SavedTensor>(
      array, std::make_shared<Remaker>(array, std::move(ingredients), recipe->remake));
}

}  // namespace halftape
