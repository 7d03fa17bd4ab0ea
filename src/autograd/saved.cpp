#include "autograd/saved.h"

#include "core/check.h"
#include "core/state.h"

namespace halftape {

SavedTensor::SavedTensor(const Array& value, std::shared_ptr<Restorer> restorer)
    : value_(value),
      version_(value.storage().version()),
      restorer_(std::move(restorer)),
      origin_{value.storage().id(), value.storage().owned_bytes(), value.storage().category()} {
  if (restorer_) origin_.elsewhere = value.shared_storage();
  drop_if_restorable();
}

void SavedTensor::set(const Array& value) {
  value_ = value;
  version_ = value.storage().version();
}

const Array& SavedTensor::get(std::string_view op) {
  if (!has_value()) {
    const ScopedValue restoring(execution_state().making_gradients, false);
    restorer_->restore(*this, op);
  }
  const std::uint64_t version = value_.storage().version();
  check(version == version_, "backward: a ", value_.dtype(), ' ', value_.shape(), " tensor that ", op,
        " saved has been written in place since (expected version ", version_, ", got ", version, ")");
  return value_;
}

}  // namespace halftape
