#pragma once

#include "backend/jobs.h"
#include "backend/optimizer_jobs.h"
#include "backend/window_jobs.h"
#include "core/dry.h"

// What each job costs: its matmul FLOPs, and the bytes that it cannot avoid touching.

namespace halftape {

Work work_of(const MapJob& job);
Work work_of(const ReduceJob& job);
Work work_of(const GemmJob& job);
Work work_of(const RandomJob& job);
Work work_of(const EmbeddingJob& job);
Work work_of(const LayerNormJob& job);
Work work_of(const LayerNormGradJob& job);
Work work_of(const SoftmaxJob& job);
Work work_of(const SoftmaxGradJob& job);
Work work_of(const CrossEntropyJob& job);
Work work_of(const AttentionJob& job);
Work work_of(const AttentionGradJob& job);
Work work_of(const UnfoldJob& job);
Work work_of(const PoolJob& job);
Work work_of(const SquareSumJob& job);
Work work_of(const UpdateJob& job);
inline Work work_of(const DecideJob&) { return {}; }
inline Work work_of(const LossScaleJob&) { return {}; }

}  // namespace halftape
