// All of Ebb.
#pragma once

#include <ebb/activations.h>
#include <ebb/arena.h>
#include <ebb/arithmetic.h>
#include <ebb/buffer.h>
#include <ebb/cell.h>
#include <ebb/check_gradients.h>
#include <ebb/conllu.h>
#include <ebb/context.h>
#include <ebb/convolution.h>
#include <ebb/error.h>
#include <ebb/graph.h>
#include <ebb/idx.h>
#include <ebb/indexing.h>
#include <ebb/layers.h>
#include <ebb/losses.h>
#include <ebb/machine.h>
#include <ebb/model.h>
#include <ebb/model_file.h>
#include <ebb/optimizer.h>
#include <ebb/products.h>
#include <ebb/reductions.h>
#include <ebb/shaping.h>
#include <ebb/trees.h>
#include <ebb/vocabulary.h>
#include <ebb/word_vectors.h>
