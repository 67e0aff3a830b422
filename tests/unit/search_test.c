/* The search, before a jury whose times are made up. Config i is {"i": i}, and the default is number DEFAULT. */
#include "compiler/scope.h"
#include "compiler/search.h"

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

enum { MOST_CONFIGS = 200, DEFAULT = MOST_CONFIGS };

typedef struct {
    double seconds, estimate;
    int same_as; /* one more than the number of the config whose code it has, or zero */
    bool is_wrong, is_subtly_wrong, faults_when_timed;
    bool is_settled; /* with a time that an interrupted search has written down */
    int builds, timings;
} Config;

typedef struct {
    Context *context;
    Config configs[MOST_CONFIGS + 1];
    SearchOptions options;
    double noise; /* each time is up to this share too long */
    double (*knob_factor)(Knobs);
    double clock, deadline; /* the clock counts what is timed */
    uint64_t seed;
    int built_count;
} Game;

static int number_of(const Candidate *candidate) {
    return candidate->pick.config ? (int)json_integer_value(json_object_get(candidate->pick.config, "i")) : DEFAULT;
}

static Config *config_of(Game *game, const Candidate *candidate) {
    return &game->configs[number_of(candidate)];
}

static void drop_if(Candidate *candidate, bool condition) {
    if (condition) {
        candidate->fate = FATE_DROPPED;
        candidate->reason = "made up";
    }
}

static Digest identity_of(Game *game, const Candidate *candidate) {
    const int same_as = config_of(game, candidate)->same_as;
    const Knobs knobs = candidate->pick.knobs;
    return (Digest){(uint64_t)(same_as ? same_as - 1 : number_of(candidate)), digest_of(&knobs, sizeof knobs).low};
}

static bool recall(void *data, Candidate *candidate) {
    const Config *config = config_of(data, candidate);
    if (config->is_settled) {
        candidate->fate = FATE_TIMED;
        candidate->seconds = config->seconds;
        candidate->identity = identity_of(data, candidate);
    }
    return config->is_settled;
}

static void estimate(void *data, Candidates candidates) {
    for (int i = 0; i < candidates.count; i++)
        candidates.items[i]->estimate = config_of(data, candidates.items[i])->estimate;
}

static void build(void *data, Candidates candidates) {
    Game *game = data;
    for (int i = 0; i < candidates.count; i++) {
        candidates.items[i]->identity = identity_of(game, candidates.items[i]);
        candidates.items[i]->state = game;
        config_of(game, candidates.items[i])->builds++;
        game->built_count++;
    }
}

static void load(void *data, Candidates candidates) {
    (void)data;
    (void)candidates;
}

static void check(void *data, Candidate *candidate, bool is_thorough) {
    const Config *config = config_of(data, candidate);
    drop_if(candidate, config->is_wrong || (is_thorough && config->is_subtly_wrong));
}

static double next_fraction(Game *game) {
    game->seed = game->seed * 6364136223846793005U + 1442695040888963407U;
    return (double)(game->seed >> 11) * 0x1p-53;
}

static double time_candidate(void *data, Candidate *candidate, double seconds) {
    Game *game = data;
    Config *config = config_of(game, candidate);
    assert_non_null(candidate->state); /* it has been built, and not settled since */
    assert_int_equal(candidate->fate, FATE_TIMED);
    config->timings++;
    game->clock += seconds;
    drop_if(candidate, config->faults_when_timed);
    const double factor = game->knob_factor ? game->knob_factor(candidate->pick.knobs) : 1;
    return config->faults_when_timed ? INFINITY : config->seconds * factor * (1 + game->noise * next_fraction(game));
}

static void settle(void *data, Candidate *candidate) {
    (void)data;
    candidate->state = NULL;
}

static bool is_overdue(void *data) {
    const Game *game = data;
    return game->clock > game->deadline;
}

static int open_game(void **state) {
    Context *context = context_create();
    Game *game = *state = NEW(context, Game);
    game->context = context;
    return 0;
}

static int close_game(void **state) {
    context_destroy(((Game *)*state)->context);
    return 0;
}

static Pick pick_for(Game *game, int number) {
    return (Pick){scope_json(game->context, json_pack("{s:i}", "i", number)), {0}};
}

/* Config i takes 2 + i seconds, and the default 100. */
static Game *set_up(void **state, int count) {
    Game *game = *state;
    *game = (Game){game->context, .options = {.has_default = true, .batch_size = 48}, .deadline = INFINITY};
    for (int i = 0; i < count; i++) {
        game->configs[i].seconds = 2 + i;
        VEC_PUSH(game->context, &game->options.listed, pick_for(game, i));
    }
    game->configs[DEFAULT].seconds = 100;
    return game;
}

static SearchResult play(Game *game) {
    const Jury jury = {recall, estimate, build, load, check, time_candidate, settle, is_overdue, game};
    return search_run(game->context, &game->options, &jury);
}

static void halving_ends_near_the_best_for_less_time(void **state) {
    for (uint64_t seed = 0; seed < 30; seed++) {
        double spent[2];
        for (int is_exhaustive = 0; is_exhaustive < 2; is_exhaustive++) {
            Game *game = set_up(state, MOST_CONFIGS);
            game->seed = seed;
            game->noise = 0.03;
            game->options.is_exhaustive = is_exhaustive;
            double least = INFINITY;
            for (int i = 0; i < MOST_CONFIGS; i++)
                least = fmin(least, game->configs[i].seconds = 1 + 0.5 * next_fraction(game));
            assert_true(config_of(game, play(game).winner)->seconds < least * 1.03);
            spent[is_exhaustive] = game->clock;
        }
        assert_true(spent[0] < spent[1]);
    }
}

static void a_winner_must_beat_the_default_by_more_than_the_noise(void **state) {
    Game *game = set_up(state, 4);
    game->configs[DEFAULT].seconds = 2.01;
    SearchResult result = play(game);
    assert_ptr_equal(result.winner, result.by_default);

    game = set_up(state, 4);
    game->configs[DEFAULT].seconds = 2.1;
    assert_int_equal(number_of(play(game).winner), 0);

    int upsets = 0;
    for (uint64_t seed = 0; seed < 100; seed++) {
        game = set_up(state, 1);
        game->configs[DEFAULT].seconds = 2;
        game->noise = 0.5;
        game->seed = seed;
        upsets += number_of(play(game).winner) != DEFAULT;
    }
    assert_int_in_range(upsets, 0, 20);
}

static void an_earlier_winner_takes_a_near_tie(void **state) {
    for (int is_close = 0; is_close < 2; is_close++) {
        Game *game = set_up(state, 20);
        game->configs[19].seconds = is_close ? 2.01 : 2.2;
        VEC_PUSH(game->context, &game->options.favoured, pick_for(game, 19));
        assert_int_equal(number_of(play(game).winner), is_close ? 19 : 0);
    }
}

static void what_is_wrong_never_wins(void **state) {
    Game *game = set_up(state, 12);
    game->configs[0].is_wrong = game->configs[DEFAULT].is_wrong = game->configs[1].faults_when_timed = true;
    for (int i = 2; i < 7; i++)
        game->configs[i].is_subtly_wrong = true;
    const SearchResult result = play(game);
    assert_int_equal(number_of(result.winner), 7);
    assert_null(result.by_default);
    assert_int_equal(game->configs[0].timings, 0);

    game = set_up(state, 5);
    for (int i = 0; i <= DEFAULT; i++)
        game->configs[i].is_subtly_wrong = true;
    assert_null(play(game).winner);
}

static void twins_are_not_timed(void **state) {
    Game *game = set_up(state, 3);
    game->configs[1].same_as = 1;
    game->configs[2].same_as = DEFAULT + 1;
    const SearchResult result = play(game);
    assert_int_equal(game->configs[1].timings + game->configs[2].timings, 0);
    assert_ptr_equal(search_original(result.candidates.items[2]), result.winner);
    assert_ptr_equal(search_original(result.candidates.items[3]), result.by_default);
}

static void the_cost_model_rules_out_only_the_hopeless(void **state) {
    for (int is_exhaustive = 0; is_exhaustive < 2; is_exhaustive++) {
        Game *game = set_up(state, 7);
        const double estimates[] = {1000, 1, 900, 3.9, 0, 3, 4.1};
        for (int i = 0; i < 7; i++)
            game->configs[i].estimate = estimates[i];
        game->options.is_exhaustive = is_exhaustive;
        assert_int_equal(number_of(play(game).winner), is_exhaustive ? 0 : 1);
        for (int i = 0; i < 7; i++)
            assert_int_equal(game->configs[i].builds, is_exhaustive || estimates[i] < 4);
    }
}

/* Each of two knobs helps alone; two others help only together. */
static double landscape(Knobs knobs) {
    const double together = knobs.repack == 2 && knobs.narrow == 2 ? 0.5 : knobs.repack || knobs.narrow ? 1.1 : 1;
    return together * (knobs.stages == 5 ? 0.8 : 1) * (knobs.pack == 2 ? 0.9 : 1);
}

static void knobs_are_climbed_or_all_combined(void **state) {
    int built[2];
    for (int is_exhaustive = 0; is_exhaustive < 2; is_exhaustive++) {
        Game *game = set_up(state, 3);
        game->knob_factor = landscape;
        game->options.is_exhaustive = is_exhaustive;
        for (const char *const *name = (const char *[]){"stages", "pack", "repack", "narrow", NULL}; *name; name++)
            game->options.knobs |= 1U << (knobs_find(*name) - knobs_table);
        const Candidate *winner = play(game).winner;
        assert_int_equal(number_of(winner), 0);
        assert_true(winner->pick.knobs.stages == 5 && winner->pick.knobs.pack == 2);
        assert_int_equal(winner->pick.knobs.repack, is_exhaustive ? 2 : 0);
        built[is_exhaustive] = game->built_count;
    }
    assert_int_equal(built[1], 1 + 3 * 6 * 3 * 3 * 3);
    assert_true(built[0] < built[1] / 8);
}

static void an_overdue_search_still_has_a_winner(void **state) {
    Game *game = set_up(state, 100);
    game->options.batch_size = 4;
    game->deadline = -1;
    game->configs[0].is_wrong = true;
    const SearchResult result = play(game);
    assert_false(result.is_complete);
    assert_int_equal(number_of(result.winner), 1);
    assert_int_equal(game->built_count, 4);
}

static void a_resumed_search_runs_again_only_what_may_win(void **state) {
    Game *game = set_up(state, 10);
    for (int i = 0; i < 9; i++)
        game->configs[i].is_settled = true;
    assert_int_equal(number_of(play(game).winner), 0);
    for (int i = 0; i < 10; i++)
        assert_int_equal(game->configs[i].builds, i == 0 || i == 9);
}

#define GAME(test) cmocka_unit_test_setup_teardown(test, open_game, close_game)

int main(void) {
    const struct CMUnitTest tests[] = {
        GAME(halving_ends_near_the_best_for_less_time),
        GAME(a_winner_must_beat_the_default_by_more_than_the_noise),
        GAME(an_earlier_winner_takes_a_near_tie),
        GAME(what_is_wrong_never_wins),
        GAME(twins_are_not_timed),
        GAME(the_cost_model_rules_out_only_the_hopeless),
        GAME(knobs_are_climbed_or_all_combined),
        GAME(an_overdue_search_still_has_a_winner),
        GAME(a_resumed_search_runs_again_only_what_may_win),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
