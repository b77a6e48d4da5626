/* Calls a SavedModel whose signature maps a float matrix "x" with two columns to "y".
 *
 *   cc call_model.c $(pkg-config --cflags --libs tfgraph) && ./a.out MODEL_FOLDER
 */
#include <stdio.h>
#include <string.h>
#include <tfgraph.h>

static void check(const TF_Status* status) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) return fprintf(stderr, "usage: %s MODEL_FOLDER\n", argv[0]), 2;
  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(options, NULL, argv[1], &tag, 1, graph, NULL, status);
  check(status);
  TF_Output x = TFG_SignatureInput(session, "serving_default", "x", status);
  check(status);
  TF_Output y = TFG_SignatureOutput(session, "serving_default", "y", status);
  check(status);

  const float row[] = {10, 100};
  TF_Tensor *input = TF_AllocateTensor(TF_FLOAT, (int64_t[]){1, 2}, 2, sizeof row), *output;
  memcpy(TF_TensorData(input), row, sizeof row);
  TF_SessionRun(session, NULL, &x, &input, 1, &y, &output, 1, NULL, 0, NULL, status);
  check(status);
  for (int64_t i = 0; i < TF_TensorElementCount(output); i++) printf("%g\n", ((float*)TF_TensorData(output))[i]);

  TF_DeleteTensor(input);
  TF_DeleteTensor(output);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
}
