#pragma once

#include "backend/cell_specs.h"
#include "backend/channel_norm_specs.h"
#include "backend/head_specs.h"
#include "backend/index_specs.h"
#include "backend/nf4_specs.h"
#include "backend/optimizer_specs.h"
#include "backend/resample_specs.h"
#include "backend/specs.h"
#include "backend/window_specs.h"
