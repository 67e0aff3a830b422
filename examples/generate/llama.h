/* A model of Llama's family, and the one text that it is reading. */
#ifndef GENERATE_LLAMA_H
#define GENERATE_LLAMA_H

#include "support.h"

typedef struct Llama Llama;

/* Reads the folder's config.json and model.safetensors. The text will have at most `context` tokens. */
Llama *llama_open(tile_stream *stream, const char *folder, int64_t context);
/* Adds one or more tokens to the text, and returns the likeliest one after them. */
int64_t llama_continue(Llama *llama, const int64_t *ids, int64_t count);
bool llama_is_end(const Llama *llama, int64_t id);
void llama_close(Llama *llama);

#endif
