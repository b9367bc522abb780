#pragma once

#include "pullback/control.h"
#include "pullback/dtype.h"
#include "pullback/error.h"
#include "pullback/grad.h"
#include "pullback/graph.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "pullback/session.h"
#include "pullback/tensor.h"
