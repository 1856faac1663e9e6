// What the definition of an op needs.
#pragma once

#include <ebb/arithmetic.h>
#include <ebb/reductions.h>
#include <ebb/shaping.h>

#include "framework/batching/batching.h"
#include "framework/core_ops.h"
#include "framework/differentiate.h"
#include "framework/planner/lowering.h"
#include "nodes/axes.h"
