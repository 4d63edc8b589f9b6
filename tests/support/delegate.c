/* A TFLite external delegate for tests. It takes the first node of a graph, and fills that node's
 * output with 42, so a test can tell that it did the work. The option "mode" makes it misbehave.
 * The structs are the leading fields of those in TFLite's C ABI. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { int size; int data[1]; } Ints;
typedef struct { int type; float *data; Ints *dims; } Tensor;
typedef struct { Ints *inputs, *outputs; } Node;
typedef struct Context Context;
typedef struct Delegate Delegate;

typedef struct {
  void *init, *free, *prepare;
  int (*invoke)(Context *, Node *);
  void *profiling_string;
  int32_t builtin_code;
  const char *custom_name;
  int version;
  void *registration_external, *async_kernel;
  uint64_t inplace_operator;
} Registration;

struct Context {
  size_t tensors_size;
  void *get_execution_plan;
  Tensor *tensors;
  void *impl, *resize_tensor, *report_error, *add_tensors, *get_node;
  int (*replace_nodes)(Context *, Registration, const Ints *, Delegate *);
};

struct Delegate {
  char *mode;
  int (*prepare)(Context *, Delegate *);
  void *copy_from, *copy_to, *free_handle;
  int64_t flags;
  void *opaque_builder;
};

static int fill(Context *context, Node *node) {
  Tensor *output = context->tensors; /* Tests list the output first. */
  for (int n = 0; n < output->dims->data[output->dims->size - 1]; n++) output->data[n] = 42;
  return 0;
}

static int fail(Context *context, Node *node) { return 1; }

static int prepare(Context *context, Delegate *delegate) {
  if (!strcmp(delegate->mode, "idle")) return 0;
  if (!strcmp(delegate->mode, "unprepared")) return 1;
  Ints first = {1, {0}};
  Registration kernel = {.invoke = strcmp(delegate->mode, "failing") ? fill : fail, .custom_name = "Test"};
  return context->replace_nodes(context, kernel, &first, delegate);
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, int count, void (*report)(const char *)) {
  const char *mode = "";
  for (int n = 0; n < count; n++)
    if (!strcmp(keys[n], "mode")) mode = values[n];
  fputs("vendor: probing the bus\n", stderr);
  if (!strcmp(mode, "crashing")) abort();
  if (!strcmp(mode, "absent")) {
    report("no device on the bus");
    return NULL;
  }
  Delegate *delegate = calloc(1, sizeof *delegate);
  delegate->mode = strdup(mode);
  delegate->prepare = prepare;
  delegate->flags = 1; /* As Coral's does: the runtime need not know the node's operation. */
  return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) {
  if (delegate) free(delegate->mode);
  free(delegate);
}
