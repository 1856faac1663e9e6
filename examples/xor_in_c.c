// Learns exclusive or in C99, and fails unless the network then gets all four points right.
#include <ebb/ebb_c.h>
#include <stdio.h>
#include <stdlib.h>

static const float points[4][2] = {{0, 0}, {0, 1}, {1, 0}, {1, 1}};
static const int32_t labels[4] = {0, 1, 1, 0};

static void check(ebb_status status) {
  if (status == EBB_OK) return;
  fprintf(stderr, "%s\n", ebb_last_error());
  exit(EXIT_FAILURE);
}

/// The two scores of each point.
static ebb_expr forward(ebb_graph graph, ebb_layer hidden, ebb_layer output) {
  ebb_expr x;
  check(ebb_graph_input(graph, (int64_t[]){4, 2}, 2, EBB_F32, points, sizeof points, &x));
  check(ebb_layer_apply(hidden, x, &x));
  check(ebb_relu(x, &x));
  check(ebb_layer_apply(output, x, &x));
  return x;
}

int main(void) {
  ebb_context context;
  ebb_scope model;
  ebb_layer hidden, output;
  ebb_optimizer optimizer;
  ebb_graph graph;
  check(ebb_context_create("auto", NULL, &context));
  check(ebb_model_create(context, NULL, &model));
  check(ebb_linear_create(model, "hidden", 2, 16, NULL, &hidden));
  check(ebb_linear_create(model, "output", 16, 2, NULL, &output));
  check(ebb_adam_create(model, EBB_OPTIONS({"learning_rate", 0.05}), &optimizer));
  check(ebb_graph_create(context, NULL, &graph));

  for (int step = 0; step <= 100; ++step) {
    ebb_expr wanted, loss;
    double value;
    check(ebb_graph_input(graph, (int64_t[]){4}, 1, EBB_I32, labels, sizeof labels, &wanted));
    check(ebb_cross_entropy(forward(graph, hidden, output), wanted, 0, NULL, &loss));
    check(ebb_graph_backward(graph, loss));
    check(ebb_optimizer_step(optimizer, NULL));
    check(ebb_expr_item(loss, &value));
    if (step % 25 == 0) printf("loss %g\n", value);
    check(ebb_graph_clear(graph));  // which ends the step's expressions
  }

  ebb_expr best;
  int32_t classes[4];
  int right = 0;
  check(ebb_argmax_axis(forward(graph, hidden, output), -1, NULL, &best));
  check(ebb_expr_read(best, EBB_I32, classes, sizeof classes));
  for (int i = 0; i < 4; ++i) right += classes[i] == labels[i];
  printf("%d of 4 right\n", right);

  const ebb_handle handles[] = {context, model, hidden, output, optimizer, graph};
  for (size_t i = 0; i < sizeof handles / sizeof *handles; ++i) check(ebb_release(handles[i]));
  return right == 4 ? EXIT_SUCCESS : EXIT_FAILURE;
}
