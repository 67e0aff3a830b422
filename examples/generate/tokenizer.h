/* Text to tokens and back, by the byte-level pair encoding of a tokenizer.json such as SmolLM's. */
#ifndef GENERATE_TOKENIZER_H
#define GENERATE_TOKENIZER_H

#include "support.h"

#include <stdio.h>

typedef struct Tokenizer Tokenizer;

Tokenizer *tokenizer_open(const char *folder);
/* The text is UTF-8, and `ids` has room for a token for each of its bytes. Returns how many there are. */
int64_t tokenizer_encode(const Tokenizer *tokenizer, const char *text, int64_t *ids);
/* Writes the token's bytes, which may be part of a character; none for an id that has no text. */
void tokenizer_write(const Tokenizer *tokenizer, int64_t id, FILE *file);
void tokenizer_close(Tokenizer *tokenizer);

#endif
