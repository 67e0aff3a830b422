/* Finds the weights, owns the device's memory, and calls the launchers of model.tile. Their annotations check that the
 * arrays' shapes agree. */
#include "llama.h"

#include "model.h"
#include "weights.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* A prompt is read in pieces of this many tokens. */
enum { PIECE = 256 };

typedef enum { ATTENTION_NORM, TO_Q, TO_K, TO_V, TO_OUT, FEED_NORM, GATE, UP, DOWN, PART_COUNT } Part;

static const char *const part_names[PART_COUNT] = {
    [ATTENTION_NORM] = "input_layernorm",
    [TO_Q] = "self_attn.q_proj",
    [TO_K] = "self_attn.k_proj",
    [TO_V] = "self_attn.v_proj",
    [TO_OUT] = "self_attn.o_proj",
    [FEED_NORM] = "post_attention_layernorm",
    [GATE] = "mlp.gate_proj",
    [UP] = "mlp.up_proj",
    [DOWN] = "mlp.down_proj",
};

typedef struct {
    int layers, width, heads, kv_heads, head_width, positions, is_tied;
    double eps, theta;
    json_t *json;
} Config;

typedef struct {
    Tensor parts[PART_COUNT], cache;
} Layer;

struct Llama {
    tile_stream *stream;
    Config config;
    Weights weights;
    Layer *layers;
    Tensor table, norm, head;
    Tensor frequencies, counting, ids, states[2], choice;
    int64_t length;
};

/* As json_unpack. */
static void unpack_config(json_t *json, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_error_t error;
    if (json_vunpack_ex(json, &error, 0, format, arguments) != 0)
        fail("in config.json: %s", error.text);
    va_end(arguments);
}

static void check_architecture(json_t *json) {
    const char *type, *activation, *rope_type = "default";
    int attention_bias = false, feed_bias = false;
    json_t *scaling = json_null();
    unpack_config(json, "{s:s, s:s}", "model_type", &type, "hidden_act", &activation);
    unpack_config(json, "{s?b, s?b}", "attention_bias", &attention_bias, "mlp_bias", &feed_bias);
    unpack_config(json, "{s?o, s?{s:s}}", "rope_scaling", &scaling, "rope_parameters", "rope_type", &rope_type);
    if (strcmp(type, "llama") != 0 || strcmp(activation, "silu") != 0 || attention_bias || feed_bias ||
        !json_is_null(scaling) || strcmp(rope_type, "default") != 0)
        fail("config.json must describe a llama model with silu, no biases and unscaled rotary embedding");
}

static Config read_config(const char *folder) {
    json_t *json = read_json(folder, "config.json");
    check_architecture(json);
    Config config = {.json = json, .theta = 10000};
    unpack_config(json, "{s:i, s:i}", "num_hidden_layers", &config.layers, "hidden_size", &config.width);
    unpack_config(json, "{s:i, s:i}", "num_attention_heads", &config.heads, "num_key_value_heads", &config.kv_heads);
    unpack_config(json, "{s?i, s:i}", "head_dim", &config.head_width, "max_position_embeddings", &config.positions);
    unpack_config(json, "{s:F, s?b}", "rms_norm_eps", &config.eps, "tie_word_embeddings", &config.is_tied);
    unpack_config(json, "{s?F, s?{s:F}}", "rope_theta", &config.theta, "rope_parameters", "rope_theta", &config.theta);
    if (config.layers < 1 || config.heads < 1)
        fail("config.json must give the model a layer and a head");
    if (!config.head_width)
        config.head_width = config.width / config.heads;
    if (config.head_width != 64 && config.head_width != 128)
        fail("config.json must give a head 64 or 128 elements, not %d", config.head_width);
    return config;
}

static void create(Llama *llama, Tensor *tensor, tile_dtype dtype, int rank, const int64_t *shape) {
    const size_t bytes = tensor_describe(tensor, llama->weights.device, dtype, rank, shape);
    check(tile_allocate(llama->weights.device, bytes, &tensor->view.data));
}

static void create_tables(Llama *llama, int64_t context) {
    float frequencies[64];
    const int64_t pairs = llama->config.head_width / 2;
    for (int pair = 0; pair < pairs; pair++)
        frequencies[pair] = 1 / powf((float)llama->config.theta, (float)pair / (float)pairs);
    create(llama, &llama->frequencies, TILE_FP32, 1, &pairs);
    check(tile_upload(llama->stream, llama->frequencies.view.data, frequencies, (size_t)pairs * sizeof(float)));

    const int64_t count = context + 1;
    int32_t *counting = allocate((size_t)count, sizeof *counting);
    for (int64_t i = 0; i < count; i++)
        counting[i] = (int32_t)i;
    create(llama, &llama->counting, TILE_I32, 1, &count);
    check(tile_upload(llama->stream, llama->counting.view.data, counting, (size_t)count * sizeof *counting));
    free(counting);
}

static void open_layer(Llama *llama, int index, int64_t context) {
    Layer *layer = &llama->layers[index];
    for (Part part = 0; part < PART_COUNT; part++) {
        char *name = format_text("model.layers.%d.%s.weight", index, part_names[part]);
        weights_find(&llama->weights, name, &layer->parts[part]);
        free(name);
    }
    create(llama, &layer->cache, TILE_FP32, 4,
           (int64_t[]){2, context, llama->config.kv_heads, llama->config.head_width});
}

Llama *llama_open(tile_stream *stream, const char *folder, int64_t context) {
    Llama *llama = allocate(1, sizeof *llama);
    llama->stream = stream;
    const Config config = llama->config = read_config(folder);
    if (context > config.positions)
        fail("the prompt and its continuation have up to %lld tokens, and the model takes %d", (long long)context,
             config.positions);
    llama->weights = weights_open(stream, folder);
    weights_find(&llama->weights, "model.embed_tokens.weight", &llama->table);
    weights_find(&llama->weights, "model.norm.weight", &llama->norm);
    weights_find(&llama->weights, config.is_tied ? "model.embed_tokens.weight" : "lm_head.weight", &llama->head);
    llama->layers = allocate((size_t)config.layers, sizeof(Layer));
    for (int index = 0; index < config.layers; index++)
        open_layer(llama, index, context);

    create_tables(llama, context);
    create(llama, &llama->ids, TILE_I64, 1, (int64_t[]){PIECE});
    create(llama, &llama->choice, TILE_I64, 1, (int64_t[]){1});
    for (int i = 0; i < 2; i++)
        create(llama, &llama->states[i], TILE_FP32, 2, (int64_t[]){PIECE, config.width});
    return llama;
}

/* Leaves the tokens' last states in states[0]. */
static void read_piece(Llama *llama, const int64_t *ids, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (ids[i] >= llama->table.shape[0])
            fail("the model has no token %lld", (long long)ids[i]);
    tile_stream *stream = llama->stream;
    const DLTensor *x = &llama->states[0].view, *y = &llama->states[1].view;
    llama->ids.shape[0] = llama->states[0].shape[0] = llama->states[1].shape[0] = count;
    check(tile_upload(stream, llama->ids.view.data, ids, (size_t)count * sizeof *ids));
    check(model_embed(stream, &llama->table.view, &llama->ids.view, x, NULL, 0));
    for (const Layer *layer = llama->layers; layer < llama->layers + llama->config.layers; layer++) {
        const Tensor *w = layer->parts;
        check(model_attend(stream, x, &w[ATTENTION_NORM].view, &w[TO_Q].view, &w[TO_K].view, &w[TO_V].view,
                           &w[TO_OUT].view, &layer->cache.view, &llama->frequencies.view, &llama->counting.view,
                           llama->length, llama->config.eps, y, NULL, 0));
        check(model_feed_forward(stream, y, &w[FEED_NORM].view, &w[GATE].view, &w[UP].view, &w[DOWN].view,
                                 llama->config.eps, x, NULL, 0));
    }
    llama->length += count;
}

int64_t llama_continue(Llama *llama, const int64_t *ids, int64_t count) {
    for (int64_t first = 0; first < count; first += PIECE)
        read_piece(llama, ids + first, count - first < PIECE ? count - first : PIECE);
    check(model_choose(llama->stream, &llama->states[0].view, &llama->norm.view, &llama->head.view, llama->config.eps,
                       &llama->choice.view, NULL, 0));
    int64_t id;
    check(tile_download(llama->stream, &id, llama->choice.view.data, sizeof id));
    return id;
}

bool llama_is_end(const Llama *llama, int64_t id) {
    const json_t *ends = json_object_get(llama->config.json, "eos_token_id");
    for (size_t i = 0; i < json_array_size(ends); i++)
        if (json_integer_value(json_array_get(ends, i)) == id)
            return true;
    return json_is_integer(ends) && json_integer_value(ends) == id;
}

void llama_close(Llama *llama) {
    const Tensor *owned[] = {&llama->frequencies, &llama->counting,  &llama->ids,
                             &llama->choice,      &llama->states[0], &llama->states[1]};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++)
        tile_free(llama->weights.device, owned[i]->view.data);
    for (int index = 0; index < llama->config.layers; index++)
        tile_free(llama->weights.device, llama->layers[index].cache.view.data);
    weights_close(&llama->weights);
    json_decref(llama->config.json);
    free(llama->layers);
    free(llama);
}
