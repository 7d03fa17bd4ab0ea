#pragma once

#include "backend/head_specs.h"
#include "backend/nf4_specs.h"
#include "backend/optimizer_specs.h"
#include "backend/specs.h"
#include "backend/window_specs.h"
#include "core/observer.h"

// What each spec costs: its matmul FLOPs, and the bytes that it cannot avoid touching.

namespace halftape {

Work work_of(const MapSpec& spec);
Work work_of(const ReduceSpec& spec);
Work work_of(const GemmSpec& spec);
Work work_of(const RandomSpec& spec);
Work work_of(const CountingSpec& spec);
Work work_of(const EmbeddingSpec& spec);
Work work_of(const LayerNormSpec& spec);
Work work_of(const LayerNormGradSpec& spec);
Work work_of(const SoftmaxSpec& spec);
Work work_of(const SoftmaxGradSpec& spec);
Work work_of(const CrossEntropySpec& spec);
Work work_of(const SliceLossSpec& spec);
Work work_of(const SliceLossGradSpec& spec);
Work work_of(const Nf4EncodeSpec& spec);
Work work_of(const Nf4ScalesSpec& spec);
Work work_of(const Nf4DecodeSpec& spec);
Work work_of(const RotarySpec& spec);
Work work_of(const AttentionSpec& spec);
Work work_of(const AttentionGradSpec& spec);
Work work_of(const UnfoldSpec& spec);
Work work_of(const PoolSpec& spec);
Work work_of(const SquareSumSpec& spec);
Work work_of(const UpdateSpec& spec);
Work work_of(const DecodeSpec& spec);
Work work_of(const KeepSpec& spec);
inline Work work_of(const DecideSpec&) { return {}; }
inline Work work_of(const LossScaleSpec&) { return {}; }

}  // namespace halftape
