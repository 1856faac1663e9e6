// Runs circle.onnx through Ebb's C API.
#include <ebb/ebb_c.h>
#include <stdio.h>
#include <stdlib.h>

static void check(ebb_status status) {
  if (status == EBB_OK) return;
  fprintf(stderr, "%s\n", ebb_last_error());
  exit(1);
}

int main(void) {
  ebb_context context;
  ebb_scope model;
  ebb_onnx network;
  ebb_graph graph;
  check(ebb_context_create("cpu", NULL, &context));
  check(ebb_model_create(context, NULL, &model));
  check(ebb_onnx_load(model, "circle.onnx", NULL, 0, &network));
  check(ebb_graph_create(context, NULL, &graph));

  const float points[3][2] = {{0, 0}, {0.7F, 0.7F}, {1.5F, -1}};
  float inside[3];
  ebb_expr input, output;
  check(ebb_graph_input(graph, (int64_t[]){3, 2}, 2, EBB_F32, points, sizeof points, &input));
  check(ebb_onnx_apply(network, graph, &input, 1, &output, 1));
  check(ebb_expr_read(output, EBB_F32, inside, sizeof inside));
  printf("inside: %.4f %.4f %.4f\n", inside[0], inside[1], inside[2]);

  check(ebb_release(graph));
  check(ebb_release(network));
  check(ebb_release(model));
  check(ebb_release(context));
  return 0;
}
