#pragma once

#include "backend/jobs.h"
#include "backend/optimizer_jobs.h"
#include "backend/window_jobs.h"

// Results do not depend on the number of threads: how sums are grouped follows from the shapes alone.

namespace halftape::cpu {

void run(const MapJob& job);
void run(const ReduceJob& job);
void run(const GemmJob& job);
void run(const RandomJob& job);
void run(const EmbeddingJob& job);
void run(const EmbeddingGradJob& job);
void run(const LayerNormJob& job);
void run(const LayerNormGradJob& job);
void run(const SoftmaxJob& job);
void run(const SoftmaxGradJob& job);
void run(const CrossEntropyJob& job);
void run(const AttentionJob& job);
void run(const AttentionGradJob& job);
void run(const UnfoldJob& job);
void run(const FoldJob& job);
void run(const PoolJob& job);
void run(const PoolGradJob& job);
void run(const SquareSumJob& job);
void run(const DecideJob& job);
void run(const UpdateJob& job);
void run(const LossScaleJob& job);

}  // namespace halftape::cpu
