/* Arrays in files: NumPy's .npy, and safetensors. What is read is copied into the context. */
#ifndef TILEC_TOOLS_ARRAY_FILES_H
#define TILEC_TOOLS_ARRAY_FILES_H

#include "compiler/files.h"
#include "compiler/tensor.h"

/* An array in Fortran order keeps that order, and has the strides for it. */
Tensor *npy_read(Context *context, const char *path);
/* The tensor is packed, on the host, and of a type that numpy has. The file refers to its memory. */
OutputFile npy_file(Context *context, const char *path, const Tensor *tensor);

Tensor *safetensors_read(Context *context, const char *path, const char *key);

#endif
