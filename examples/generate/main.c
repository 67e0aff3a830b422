/* Continues a text with a language model, always taking the likeliest token. docs/kernels.md says how to build it. */
#include "llama.h"
#include "tokenizer.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char usage[] = "usage: generate [OPTION]... FOLDER PROMPT\n"
                            "FOLDER holds config.json, tokenizer.json and model.safetensors.\n"
                            "  --chat         answer the prompt as an assistant, in the ChatML format\n"
                            "  --tokens N     stop after N tokens (default: 128)\n"
                            "  --device NAME  cpu, cuda, vulkan or level-zero (default: the best GPU, else the CPU)\n"
                            "  --ids          print the prompt's token ids and then the new ones, in place of text\n";

typedef struct {
    const char *folder, *prompt, *device;
    long tokens;
    bool is_chat, shows_ids;
} Options;

static _Noreturn void refuse_usage(void) {
    fputs(usage, stderr);
    exit(2);
}

static Options parse_options(int count, char **words) {
    static const struct option known[] = {
        {"chat", no_argument, NULL, 'c'}, {"tokens", required_argument, NULL, 't'}, {"ids", no_argument, NULL, 'i'},
        {"help", no_argument, NULL, 'h'}, {"device", required_argument, NULL, 'd'}, {0},
    };
    Options options = {.device = "auto", .tokens = 128};
    for (int option; (option = getopt_long(count, words, "", known, NULL)) != -1;) {
        char *end;
        switch (option) {
        case 'c': options.is_chat = true; break;
        case 'i': options.shows_ids = true; break;
        case 'd': options.device = optarg; break;
        case 't':
            options.tokens = strtol(optarg, &end, 10);
            if (*end || options.tokens < 1 || options.tokens > INT32_MAX)
                refuse_usage();
            break;
        case 'h': fputs(usage, stdout); exit(0);
        default: refuse_usage();
        }
    }
    if (count - optind != 2)
        refuse_usage();
    options.folder = words[optind];
    options.prompt = words[optind + 1];
    return options;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int64_t *encode_prompt(const Options *options, const Tokenizer *tokenizer, int64_t *count) {
    char *text = format_text(options->is_chat ? "<|im_start|>user\n%s<|im_end|>\n<|im_start|>assistant\n" : "%s",
                             options->prompt);
    int64_t *ids = allocate(strlen(text), sizeof *ids);
    *count = tokenizer_encode(tokenizer, text, ids);
    free(text);
    if (!*count)
        fail("the prompt has no tokens");
    return ids;
}

static void generate(const Options *options, const Tokenizer *tokenizer, tile_stream *stream, double start) {
    int64_t count;
    int64_t *prompt = encode_prompt(options, tokenizer, &count);
    Llama *llama = llama_open(stream, options->folder, count + options->tokens);
    int64_t id = llama_continue(llama, prompt, count);
    const double first = now();
    for (int64_t i = 0; options->shows_ids && i < count; i++)
        printf("%lld%c", (long long)prompt[i], i + 1 < count ? ' ' : '\n');

    long made = 1;
    for (;; made++) {
        const bool is_end = llama_is_end(llama, id);
        if (options->shows_ids)
            printf(made > 1 ? " %lld" : "%lld", (long long)id);
        else if (!is_end)
            tokenizer_write(tokenizer, id, stdout);
        if (fflush(stdout) != 0)
            fail("cannot write the text");
        if (is_end || made == options->tokens)
            break;
        id = llama_continue(llama, &id, 1);
    }
    const double rate = (double)(made - 1) / (now() - first);
    putchar('\n');
    fflush(stdout);
    fprintf(stderr, "first token after %.3f s, then %ld at %.1f a second\n", first - start, made - 1, rate);
    llama_close(llama);
    free(prompt);
}

int main(int count, char **words) {
    const double start = now();
    const Options options = parse_options(count, words);
    Tokenizer *tokenizer = tokenizer_open(options.folder);
    tile_device *device;
    tile_stream *stream;
    check(tile_device_open(options.device, &device));
    check(tile_stream_open(device, &stream));
    generate(&options, tokenizer, stream, start);
    tile_stream_close(stream);
    tile_device_close(device);
    tokenizer_close(tokenizer);
    return 0;
}
