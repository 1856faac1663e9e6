// The table of op cases: losses.
#include "tools/op_table/twin_row.h"

namespace ebb::test {

// clang-format off
Rows loss_rows() {
  const Input scores = any({4, 3}), pair = any({3, 2}), frames = any({6, 3});
  const Input labels = integers({4}, {2, 0, 1, 2}), some_labels = integers({4}, {2, -100, 0, 1});
  const Input shares = given({3, 2}, {0.25, 0.75, 0.5, 0.125, 0.875, 0.375}), signs = integers({3, 2}, {1, -1, -1, 1, 1, -1});
  return {
    twin("F.cross_entropy(a, b)", {scores, some_labels}, OF_X(cross_entropy(x[0], x[1], {.ignore_index = -100}))),
    twin("F.cross_entropy(a, b, ignore_index=2, label_smoothing=0.25, reduction='none')", {scores, labels},
         OF_X(cross_entropy(x[0], x[1], {.reduction = Reduce::none, .ignore_index = 2, .label_smoothing = 0.25}))),
    twin("F.cross_entropy(a, b, c.double(), label_smoothing=0.25)", {scores, some_labels, integers({3}, {1, 3, 2})},
         OF_X(cross_entropy(x[0], x[1], {.weight = cast(x[2], x[0].dtype()), .ignore_index = -100, .label_smoothing = 0.25}))),
    twin("F.cross_entropy(a, b, c.double(), label_smoothing=0.25)", {pair, shares, integers({2}, {1, 3})},
         OF_X(cross_entropy(x[0], x[1], {.weight = cast(x[2], x[0].dtype()), .label_smoothing = 0.25}))),
    twin("F.nll_loss(a, b, reduction='sum')", {scores, some_labels},
         OF_X(nll_loss(x[0], x[1], {.reduction = Reduce::sum, .ignore_index = -100}))),
    twin("F.multi_margin_loss(a, b)", {scores, labels}, OF_X(multi_margin_loss(x[0], x[1]))),
    twin("F.margin_ranking_loss(a, b, c, 0.5, reduction='none')", {pair, pair, signs},
         OF_X(margin_ranking_loss(x[0], x[1], cast(x[2], x[0].dtype()), {Reduce::none, 0.5}))),
    twin("F.hinge_embedding_loss(a, b)", {pair, signs}, OF_X(hinge_embedding_loss(x[0], cast(x[1], x[0].dtype())))),

    twin("F.mse_loss(a, b)", {pair, pair}, OF_X(mse_loss(x[0], x[1]))),
    twin("F.l1_loss(a, b, reduction='sum')", {pair, pair}, OF_X(l1_loss(x[0], x[1], {Reduce::sum}))),
    twin("F.huber_loss(a, b, 'none', 1.5)", {scores, scores}, OF_X(huber_loss(x[0], x[1], {Reduce::none, 1.5}))),
    twin("F.smooth_l1_loss(a, b, beta=2)", {scores, scores}, OF_X(smooth_l1_loss(x[0], x[1], {.delta = 2}))),
    twin("F.binary_cross_entropy_with_logits(a, b)", {pair, shares}, OF_X(binary_cross_entropy_with_logits(x[0], x[1]))),
    twin("F.binary_cross_entropy_with_logits(a, b, c.double(), reduction='none', pos_weight=c + 1.0)",
         {pair, shares, integers({2}, {1, 2})},
         OF_X(binary_cross_entropy_with_logits(x[0], x[1], {Reduce::none, cast(x[2], x[0].dtype()), cast(x[2], x[0].dtype()) + 1}))),
    twin("F.binary_cross_entropy(a, b, reduction='none')", {{{3, 2}, 0.125, 0.875}, shares},
         OF_X(binary_cross_entropy(x[0], x[1], {Reduce::none}))),
    twin("F.poisson_nll_loss(a, b)", {pair, positive({3, 2})}, OF_X(poisson_nll_loss(x[0], x[1]))),
    twin("F.poisson_nll_loss(a, b, False, True, reduction='none')", {positive({3, 2}), positive({3, 2})},
         OF_X(poisson_nll_loss(x[0], x[1], {.reduction = Reduce::none, .log_input = false, .full = true}))),
    twin("F.kl_div(a, b, reduction='sum')", {pair, shares}, OF_X(kl_div(x[0], x[1], {Reduce::sum}))),
    twin("F.kl_div(a, b, reduction='none', log_target=True)", {pair, {{3, 2}, -2, 0}},
         OF_X(kl_div(x[0], x[1], {Reduce::none, true}))),

    // PyTorch's gradient holds only through log_softmax.
    twin("F.ctc_loss(a.log_softmax(-1), b, [6], [3])", {frames, integers({3}, {1, 1, 2})},
         OF_X(ctc_loss(log_softmax(x[0]), x[1]))),
    twin("F.ctc_loss(a.log_softmax(-1), b, [6], [2], blank=2, reduction='sum')", {frames, integers({2}, {0, 1})},
         OF_X(ctc_loss(log_softmax(x[0]), x[1], {.reduction = Reduce::sum, .blank = 2}))),
    twin("F.ctc_loss(a.log_softmax(-1), b, [3], [0])", {pair, integers({0}, {})}, OF_X(ctc_loss(log_softmax(x[0]), x[1]))),
    twin("F.ctc_loss(a.log_softmax(-1), b, [3], [3], zero_infinity=True)", {pair, integers({3}, {1, 1, 1})},
         OF_X(ctc_loss(log_softmax(x[0]), x[1], {.zero_infinity = true})), no_slope),
  };
}
// clang-format on

}  // namespace ebb::test
