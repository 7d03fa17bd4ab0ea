#pragma once

#include <halftape/memory.h>
#include <halftape/nn/module.h>
#include <halftape/tensor.h>

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {

/// How backward will get a tensor that an op saved.
enum class Saving : std::uint8_t { kept, recomputed, offloaded };

std::string_view to_string(Saving saving);

struct SavedInfo {
  Shape shape;
  DType dtype = DType::f32;
  /// Of the whole storage, since a view keeps all of it. 0 for memory wrapped by `from_blob`.
  std::size_t bytes = 0;
  Saving how = Saving::kept;
  /// Backward has brought it back, and has yet to use it.
  bool restored = false;
  /// A module's parameter or buffer, or autocast's copy of a parameter.
  bool is_weight = false;
  /// Equal for tensors that share their memory.
  std::uint64_t storage = 0;
};

/// One op, or one leaf.
struct TapeEntry {
  /// Only inputs that require a gradient are on the tape.
  struct Input {
    std::size_t entry = 0;
    int output = 0;
    /// The op computes on a copy in this type, as under autocast.
    std::optional<DType> cast_to = {};
  };
  struct Output {
    Shape shape;
    DType dtype = DType::f32;
    Device device;
  };

  /// `leaf` for a tensor that no op made, and `cast` for `to(dtype)`.
  std::string op;
  /// From `TapeOptions`: the tensor's name, or else that of the module which ran the op.
  std::string name = {};
  /// The `BackwardStep::id` of its step.
  std::uint64_t id = 0;
  bool is_leaf = false;
  bool is_cast = false;
  /// A backward pass has used up what it saved.
  bool freed = false;
  std::vector<Input> inputs = {};
  std::vector<Output> outputs = {};
  std::vector<SavedInfo> saved = {};
  /// The innermost checkpoint around it, as an index into `Tape::segments`.
  std::optional<std::size_t> segment = {};
};

/// One checkpoint.
struct TapeSegment {
  /// The one around it, which has a lower index.
  std::optional<std::size_t> outer = {};
  /// What its replay starts from. Empty once no op inside needs a replay.
  std::vector<SavedInfo> inputs = {};
};

struct TapeOptions {
  /// Names its parameters, and the ops that its children ran.
  const nn::Module* model = nullptr;
  nn::NamedTensors names = {};
};

/// A description of all that a tensor was computed from, oldest first, as it is now. It holds no tensors and
/// reads no values, so it can be taken in a dry run, or from a hook in the middle of backward.
class Tape {
 public:
  explicit Tape(const Tensor& output, const TapeOptions& options = {});

  std::size_t size() const { return entries_.size(); }
  const TapeEntry& operator[](std::size_t index) const;
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  std::optional<std::size_t> index_of(std::uint64_t id) const;

  const std::vector<TapeSegment>& segments() const { return segments_; }
  /// Counts each storage once, and leaves out weights. One that any op keeps counts as kept.
  std::size_t bytes(Saving how) const;

 private:
  std::vector<TapeEntry> entries_;
  std::vector<TapeSegment> segments_;
};

/// A table with a row for each op and each saved tensor, and the totals.
std::ostream& operator<<(std::ostream& out, const Tape& tape);
/// For `dot -Tsvg`. Checkpoints are boxes, and casts are orange.
std::string to_graphviz(const Tape& tape);

}  // namespace halftape
#pragma GCC visibility pop
