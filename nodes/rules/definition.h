// What the definition of an op needs.
#pragma once

#include <ebb/arithmetic.h>
#include <ebb/reductions.h>
#include <ebb/shaping.h>

#include "framework/graph/recorder.h"
#include "framework/ir/batching.h"
#include "framework/ir/core_ops.h"
#include "framework/ir/differentiate.h"
#include "framework/ir/lowering.h"
#include "nodes/rules/checks.h"
#include "nodes/rules/composite.h"
#include "nodes/rules/shapes.h"
