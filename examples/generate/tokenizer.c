/* A text is cut at its special tokens, and the rest into words. A word starts as a token for each byte, and neighbours
 * are merged in the order in which the file lists their pairs. The file spells each byte as a printable character. */
#include "tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <limits.h>
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

#define SPACE "\\p{White_Space}"

/* The one pre-tokeniser that is implemented, and the same as a pattern: GPT-2's words, with each digit alone. */
static const char known_cutting[] =
    "{\"type\": \"Sequence\", \"pretokenizers\": [{\"type\": \"Digits\", \"individual_digits\": true},"
    "{\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"trim_offsets\": true, \"use_regex\": true}]}";
static const char word_pattern[] =
    "\\p{N}|'(?:s|t|re|ve|m|ll|d)| ?\\p{L}+| ?[^" SPACE "\\p{L}\\p{N}]+|" SPACE "+(?![^" SPACE "\\p{N}])|" SPACE "+";

enum { BYTES = 256, NO_RANK = INT_MAX };

struct Tokenizer {
    json_t *json, *vocabulary, *specials;
    json_t *ranks;          /* of "LEFT RIGHT" */
    const char **spellings; /* by id */
    size_t id_count;        /* the vocabulary's size */
    char letters[BYTES][3]; /* each byte's character, in UTF-8 */
    pcre2_code *pattern;
};

/* A byte that is printable in Latin-1 is that character. The others take those from U+0100 on, in order. */
static void spell_bytes(Tokenizer *tokenizer) {
    int spare = 0x100;
    for (int byte = 0; byte < BYTES; byte++) {
        const bool is_printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        const int code = is_printable ? byte : spare++;
        tokenizer->letters[byte][0] = (char)(code < 0x80 ? code : 0xC0 | code >> 6);
        tokenizer->letters[byte][1] = (char)(code < 0x80 ? 0 : 0x80 | (code & 0x3F));
    }
}

static void index_vocabulary(Tokenizer *tokenizer) {
    tokenizer->id_count = json_object_size(tokenizer->vocabulary);
    tokenizer->spellings = allocate(tokenizer->id_count, sizeof *tokenizer->spellings);
    const char *spelling;
    json_t *id;
    json_object_foreach(tokenizer->vocabulary, spelling, id) {
        if (!json_is_integer(id) || (size_t)json_integer_value(id) >= tokenizer->id_count)
            fail("the ids of tokenizer.json's vocabulary must count from 0");
        tokenizer->spellings[json_integer_value(id)] = spelling;
    }
}

/* A merge is written either as one string or as a pair. */
static void index_merges(Tokenizer *tokenizer, json_t *merges) {
    tokenizer->ranks = json_object();
    for (size_t rank = 0; rank < json_array_size(merges); rank++) {
        json_t *merge = json_array_get(merges, rank);
        const char *left, *right;
        char *pair = NULL;
        if (!json_is_string(merge) && json_unpack(merge, "[ss!]", &left, &right) == 0)
            pair = format_text("%s %s", left, right);
        const char *key = pair ? pair : json_string_value(merge);
        if (json_object_set_new_nocheck(tokenizer->ranks, key, json_integer((json_int_t)rank)) != 0)
            fail("cannot read merge %zu of tokenizer.json", rank);
        free(pair);
    }
}

static const char *special_at(const Tokenizer *tokenizer, size_t index, int64_t *id) {
    const char *text;
    json_int_t number;
    if (json_unpack(json_array_get(tokenizer->specials, index), "{s:s, s:I}", "content", &text, "id", &number) != 0 ||
        !*text || number < 0)
        fail("cannot read added token %zu of tokenizer.json", index);
    *id = number;
    return text;
}

Tokenizer *tokenizer_open(const char *folder) {
    Tokenizer *tokenizer = allocate(1, sizeof *tokenizer);
    tokenizer->json = read_json(folder, "tokenizer.json");
    json_t *cutting, *model, *merges, *known = json_loads(known_cutting, 0, NULL);
    const char *type;
    int ignores_merges = false;
    if (json_unpack(tokenizer->json, "{s?n, s?n, s:o, s:o, s:o}", "normalizer", "post_processor", "pre_tokenizer",
                    &cutting, "added_tokens", &tokenizer->specials, "model", &model) != 0 ||
        json_unpack(model, "{s:s, s:o, s:o, s?b}", "type", &type, "vocab", &tokenizer->vocabulary, "merges", &merges,
                    "ignore_merges", &ignores_merges) != 0 ||
        strcmp(type, "BPE") != 0 || ignores_merges || !json_equal(cutting, known))
        fail("tokenizer.json must describe byte-level BPE with single digits and no other steps, as SmolLM's does");
    json_decref(known);
    spell_bytes(tokenizer);
    index_vocabulary(tokenizer);
    index_merges(tokenizer, merges);

    int error;
    PCRE2_SIZE offset;
    tokenizer->pattern = pcre2_compile((PCRE2_SPTR)word_pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_ANCHORED,
                                       &error, &offset, NULL);
    if (!tokenizer->pattern)
        fail("PCRE2 must be 10.40 or later, with Unicode");
    return tokenizer;
}

static json_int_t rank_of(const Tokenizer *tokenizer, const int64_t *pair) {
    char *key = format_text("%s %s", tokenizer->spellings[pair[0]], tokenizer->spellings[pair[1]]);
    const json_t *rank = json_object_get(tokenizer->ranks, key);
    free(key);
    return rank ? json_integer_value(rank) : NO_RANK;
}

static int64_t merged(const Tokenizer *tokenizer, const int64_t *pair) {
    char *spelling = format_text("%s%s", tokenizer->spellings[pair[0]], tokenizer->spellings[pair[1]]);
    const json_t *id = json_object_get(tokenizer->vocabulary, spelling);
    if (!id)
        fail("tokenizer.json has a merge that gives no token");
    free(spelling);
    return json_integer_value(id);
}

/* A byte that the vocabulary lacks is left out. */
static size_t encode_word(const Tokenizer *tokenizer, const char *word, size_t length, int64_t *ids) {
    size_t count = 0;
    for (size_t i = 0; i < length; i++) {
        const json_t *id = json_object_get(tokenizer->vocabulary, tokenizer->letters[(unsigned char)word[i]]);
        if (id)
            ids[count++] = json_integer_value(id);
    }
    json_int_t *ranks = allocate(count, sizeof *ranks); /* of each token with the next */
    for (size_t i = 0; i + 1 < count; i++)
        ranks[i] = rank_of(tokenizer, ids + i);
    while (count > 1) {
        size_t best = 0;
        for (size_t i = 1; i + 1 < count; i++)
            best = ranks[i] < ranks[best] ? i : best;
        if (ranks[best] == NO_RANK)
            break;
        ids[best + 1] = merged(tokenizer, ids + best);
        count--;
        memmove(ids + best, ids + best + 1, (count - best) * sizeof *ids);
        memmove(ranks + best, ranks + best + 1, (count - best) * sizeof *ranks);
        for (size_t i = best ? best - 1 : 0; i <= best && i + 1 < count; i++)
            ranks[i] = rank_of(tokenizer, ids + i);
    }
    free(ranks);
    return count;
}

static size_t encode_words(const Tokenizer *tokenizer, const char *text, size_t length, int64_t *ids) {
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    size_t count = 0;
    for (size_t start = 0, end; start < length; start = end) {
        const uint32_t options = start ? PCRE2_NO_UTF_CHECK : 0; /* the first match checks all of the text */
        if (pcre2_match(tokenizer->pattern, (PCRE2_SPTR)text, length, start, options, match, NULL) < 0)
            fail("the prompt must be UTF-8");
        end = pcre2_get_ovector_pointer(match)[1];
        count += encode_word(tokenizer, text + start, end - start, ids + count);
    }
    pcre2_match_data_free(match);
    return count;
}

/* The length of the longest special token that the text starts with, or 0. */
static size_t match_special(const Tokenizer *tokenizer, const char *text, int64_t *found) {
    size_t longest = 0;
    for (size_t index = 0; index < json_array_size(tokenizer->specials); index++) {
        int64_t id;
        const char *special = special_at(tokenizer, index, &id);
        if (strlen(special) > longest && strncmp(text, special, strlen(special)) == 0) {
            longest = strlen(special);
            *found = id;
        }
    }
    return longest;
}

int64_t tokenizer_encode(const Tokenizer *tokenizer, const char *text, int64_t *ids) {
    size_t count = 0;
    while (*text) {
        int64_t id = 0;
        size_t plain = 0, special = 0;
        while (text[plain] && !(special = match_special(tokenizer, text + plain, &id)))
            plain++;
        count += encode_words(tokenizer, text, plain, ids + count);
        if (special)
            ids[count++] = id;
        text += plain + special;
    }
    return (int64_t)count;
}

void tokenizer_write(const Tokenizer *tokenizer, int64_t id, FILE *file) {
    for (size_t index = 0; index < json_array_size(tokenizer->specials); index++) {
        int64_t special_id;
        const char *special = special_at(tokenizer, index, &special_id);
        if (special_id == id) {
            fputs(special, file);
            return;
        }
    }
    for (const char *at = (size_t)id < tokenizer->id_count ? tokenizer->spellings[id] : NULL; at && *at; at++)
        for (int byte = 0; byte < BYTES; byte++)
            if (strncmp(at, tokenizer->letters[byte], strlen(tokenizer->letters[byte])) == 0)
                fputc(byte, file);
}

void tokenizer_close(Tokenizer *tokenizer) {
    pcre2_code_free(tokenizer->pattern);
    json_decref(tokenizer->ranks);
    json_decref(tokenizer->json);
    free((void *)tokenizer->spellings);
    free(tokenizer);
}
