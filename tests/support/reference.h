#pragma once

#include <halftape/tensor.h>

#include <map>
#include <string>

namespace halftape {

/// One record of reference/pytorch.jsonl. Its tensors are on the CPU, and the floating ones are FP64.
class Reference {
 public:
  explicit Reference(std::string name) : name_(std::move(name)) {}

  /// Undefined, or empty, where the record has none.
  Tensor tensor(const std::string& key) const;
  Tensors tensors(const std::string& key) const;
  std::map<std::string, Tensor> named_tensors(const std::string& key) const;
  std::map<std::string, std::string> texts(const std::string& key) const;

 private:
  std::string name_;
};

}  // namespace halftape
