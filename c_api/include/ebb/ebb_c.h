// Ebb for C99 and for other languages. It is a library of its own, ebb-c, whose ABI only grows.
//
// A function gives EBB_OK and writes its results, which are its last arguments, or gives an error
// and leaves them alone. Shapes are row-major, and negative axes count from the end. The functions
// are declared in <ebb/ebb_c_functions.h>, which this header includes.
#ifndef EBB_C_H
#define EBB_C_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C.

typedef int32_t ebb_status;
enum {
  EBB_OK = 0,
  EBB_FAILED = 1,            ///< Ebb refused or failed: shapes that do not fit, a bad file, ...
  EBB_INVALID_HANDLE = 2,    ///< a handle is null, stale or of another kind
  EBB_INVALID_ARGUMENT = 3,  ///< a null pointer, a wrong count, an unknown type or option
  EBB_OUT_OF_MEMORY = 4,     ///< the host's heap; a full pool of a device is EBB_FAILED
  EBB_UNSUPPORTED = 5        ///< this build has no ONNX, or Ebb cannot share that DLPack tensor
};

/// The message of this thread's latest error, until its next one. It is empty before the first.
const char* ebb_last_error(void);
/// Of the loaded library, as in "0.2.0".
const char* ebb_version(void);

/// A number that stands for an object. 0 is null, and no number is given out twice. Release each
/// with ebb_release(), in any order; expressions also end when their graph is cleared or released.
typedef uint64_t ebb_handle;
typedef ebb_handle ebb_context;
typedef ebb_handle ebb_tensor;
typedef ebb_handle ebb_tensor_map;  ///< tensors by name
typedef ebb_handle ebb_graph;       ///< it and its expressions belong to one thread at a time
typedef ebb_handle ebb_expr;
typedef ebb_handle ebb_scope;  ///< a model, or its parameters whose names have one prefix
typedef ebb_handle ebb_parameter;
typedef ebb_handle ebb_initializer;
typedef ebb_handle ebb_layer;
typedef ebb_handle ebb_recurrent;  ///< an RNN, LSTM or GRU
typedef ebb_handle ebb_optimizer;
typedef ebb_handle ebb_onnx;

typedef int32_t ebb_dtype;
/// An EBB_BOOL is one byte that is 0 or 1.
enum { EBB_F32, EBB_F64, EBB_BF16, EBB_F16, EBB_I64, EBB_I32, EBB_U8, EBB_BOOL, EBB_I8 };

/// A function that gives a shape needs room for so many sizes.
enum { EBB_MAX_RANK = 8 };

/// Options are a list of these that ends with a null name, or NULL for none. Their names and
/// defaults are those of the C++ struct. One with a number for each axis is repeated.
typedef struct ebb_option {
  const char* name;
  double value;
} ebb_option;

/// A list as an argument, in C only: EBB_OPTIONS({"stride", 2}, {"bias", 0}).
#define EBB_OPTIONS(...) ((const ebb_option[]){__VA_ARGS__, {NULL, 0}})

// Values of the options "reduction", "padding", "mode" and "activation".
enum { EBB_REDUCE_MEAN, EBB_REDUCE_SUM, EBB_REDUCE_NONE };
enum { EBB_PADDING_SAME = -1 };
enum { EBB_PAD_CONSTANT, EBB_PAD_REFLECT, EBB_PAD_REPLICATE, EBB_PAD_CIRCULAR };
enum { EBB_INTERPOLATE_NEAREST, EBB_INTERPOLATE_LINEAR, EBB_INTERPOLATE_CUBIC };
enum { EBB_SCATTER_SUM, EBB_SCATTER_PROD, EBB_SCATTER_MEAN, EBB_SCATTER_MAX, EBB_SCATTER_MIN };
enum { EBB_GRID_ZEROS, EBB_GRID_BORDER, EBB_GRID_REFLECTION };
enum { EBB_ACTIVATE_RELU, EBB_ACTIVATE_GELU, EBB_ACTIVATE_GELU_TANH, EBB_ACTIVATE_SILU };

/// From <dlpack/dlpack.h>, which only a program that looks inside one needs.
struct DLManagedTensor;

// NOLINTEND(modernize-*, readability-identifier-naming)
#include <ebb/ebb_c_functions.h>

#ifdef __cplusplus
}
#endif
#endif
