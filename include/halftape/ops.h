#pragma once

#include <halftape/ops/attention.h>
#include <halftape/ops/elementwise.h>
#include <halftape/ops/images.h>
#include <halftape/ops/indexing.h>
#include <halftape/ops/losses.h>
#include <halftape/ops/matmul.h>
#include <halftape/ops/norms.h>
#include <halftape/ops/reductions.h>
#include <halftape/ops/shapes.h>
#include <halftape/random.h>
#include <halftape/tensor.h>
