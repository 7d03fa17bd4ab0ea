#pragma once

#include "backend/head_specs.h"
#include "backend/nf4_specs.h"
#include "backend/optimizer_specs.h"
#include "backend/specs.h"
#include "backend/window_specs.h"

// Results do not depend on the number of threads: how sums are grouped follows from the shapes alone.

namespace halftape::cpu {

void run(const MapSpec& spec);
void run(const ReduceSpec& spec);
void run(const GemmSpec& spec);
void run(const CountingSpec& spec);
void run(const RandomSpec& spec);
void run(const EmbeddingSpec& spec);
void run(const EmbeddingGradSpec& spec);
void run(const LayerNormSpec& spec);
void run(const LayerNormGradSpec& spec);
void run(const SoftmaxSpec& spec);
void run(const SoftmaxGradSpec& spec);
void run(const CrossEntropySpec& spec);
void run(const SliceLossSpec& spec);
void run(const SliceLossGradSpec& spec);
void run(const Nf4EncodeSpec& spec);
void run(const Nf4ScalesSpec& spec);
void run(const Nf4DecodeSpec& spec);
void run(const RotarySpec& spec);
void run(const AttentionSpec& spec);
void run(const AttentionGradSpec& spec);
void run(const UnfoldSpec& spec);
void run(const FoldSpec& spec);
void run(const PoolSpec& spec);
void run(const PoolGradSpec& spec);
void run(const SquareSumSpec& spec);
void run(const DecideSpec& spec);
void run(const UpdateSpec& spec);
void run(const DecodeSpec& spec);
void run(const KeepSpec& spec);
void run(const LossScaleSpec& spec);

}  // namespace halftape::cpu
