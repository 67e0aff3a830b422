/* One table lists the options, the commands that take each, and its line of help. */
#include "tools/command_line.h"

#include "base/spelling.h"
#include "compiler/files.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    COMPILE = 1 << COMMAND_COMPILE,
    RUN = 1 << COMMAND_RUN,
    VERIFY = 1 << COMMAND_VERIFY,
    PROFILE = 1 << COMMAND_PROFILE,
    TUNE = 1 << COMMAND_TUNE,
    MERGE = 1 << COMMAND_MERGE,
    CHECK = 1 << COMMAND_CHECK,
    CALLS = RUN | VERIFY | PROFILE | TUNE,
    SOURCES = COMPILE | CALLS,
    EVERY = SOURCES | MERGE | CHECK | 1 << COMMAND_LIST | 1 << COMMAND_DEVICES,
};

/* X(name, letter, long name, value, commands, help) */
#define OPTIONS(X)                                                                                                     \
    X(OUTPUT, 'o', "output", "FILE", COMPILE | TUNE | MERGE, "where to write")                                         \
    X(TARGET, 't', "target", "NAME[:CHIP]", COMPILE | CHECK,                                                           \
      "cpu, cuda, vulkan, level-zero or interp; may repeat (default: all but interp; for check, cpu)")                 \
    X(DEVICE, 'd', "device", "D", CALLS,                                                                               \
      "auto, or a name that `tilec devices` lists (default: auto; for verify, all)")                                   \
    X(LEVEL, 'O', "optimise", "0..3", SOURCES, "how hard to optimise (default: 3)")                                    \
    X(DEFINE, 'D', "define", "NAME=VALUE", SOURCES | CHECK, "set a constexpr or a global")                             \
    X(INCLUDE, 'I', "include", "DIR", SOURCES | CHECK, "look for imports in this folder")                              \
    X(ENV, 0, "env", "NAME=VALUE", SOURCES | CHECK, "put this in the source's os.environ")                             \
    X(KERNEL_NAME, 'n', "kernel-name", "NAME", COMPILE, "compile this launcher or kernel alone")                       \
    X(SIGNATURE, 's', "signature", "TYPES", COMPILE, "a kernel's parameters, as in '*fp32, i32, 1024'")                \
    X(GRID, 'g', "grid", "X,Y,Z", SOURCES, "a kernel's grid, as expressions over its arguments")                       \
    X(WARPS, 'w', "num-warps", "N", SOURCES, "a hint for a kernel")                                                    \
    X(STAGES, 0, "num-stages", "N", SOURCES, "a hint for a kernel")                                                    \
    X(OUT_NAME, 0, "out-name", "PREFIX", COMPILE,                                                                      \
      "what the generated C names start with (default: the output's stem)")                                            \
    X(DEPFILE, 0, "depfile", "FILE", COMPILE, "also write the files that were read, as a rule for make or ninja")      \
    X(VARIANT, 0, "variant", "N", COMPILE, "which variant goes into a .ptx, .spv, .ll or .s file (default: 0)")        \
    X(TUNED, 0, "tuned", "FILE", SOURCES, "read tuning results here, not beside the source; may repeat")               \
    X(KEEP, 0, "keep-candidates", NULL, COMPILE,                                                                       \
      "compile every config, so that the bundle can be tuned where it runs")                                           \
    X(SWEEP, 0, "sweep", "[KERNEL.]NAME=A,B", COMPILE | TUNE,                                                          \
      "try these values of a constexpr, num_warps or num_stages")                                                      \
    X(KNOBS, 0, "knobs", "A,B|all|none", COMPILE | TUNE,                                                               \
      "the compiler's knobs to vary (default: all in a tune without --sweep)")                                         \
    X(SIZE, 0, "size", "NAME=A,B..C", TUNE, "make a call with each value for {NAME}; may repeat")                      \
    X(CALLS, 0, "calls", "FILE", TUNE, "make the calls in this file, one on each line")                                \
    X(EXHAUSTIVE, 0, "exhaustive", NULL, TUNE, "time every candidate, and every combination of the knobs")             \
    X(BUDGET, 0, "budget", "TIME", TUNE, "stop after about this long, as in 30, 90s, 5m or 1h")                        \
    X(TIMEOUT, 0, "timeout", "TIME", TUNE, "drop a candidate whose run takes this long")                               \
    X(MISSING, 0, "missing", NULL, TUNE, "leave out what has a stored winner")                                         \
    X(SHARD, 0, "shard", "I/N", TUNE, "do part I, from 1 to N, of the work")                                           \
    X(SAVE, 0, "save", "DIR", RUN, "write the array arguments and the results as .npy files")                          \
    X(TIME, 0, "time", NULL, RUN, "report the median time of a call")                                                  \
    X(EXPECT, 0, "expect", "[NAME=]FILE", VERIFY, "compare with this .npy file, or folder of them; may repeat")        \
    X(TOLERANCE, 0, "tolerance", "X", VERIFY | TUNE,                                                                   \
      "the relative error that floats may have (default: by their type)")                                              \
    X(PROGRAMS, 0, "programs", "N|all", VERIFY, "how many of each launch to check (default: a few seconds' worth)")    \
    X(HTML, 0, "html", "FILE", PROFILE, "also write the report as a page")                                             \
    X(COMPARE, 0, "compare", "FILE", PROFILE, "show an earlier profile's or tune's JSON beside it; may repeat")        \
    X(LINES, 0, "lines", NULL, COMPILE | RUN | PROFILE, "keep line tables, for ncu and perf")                          \
    X(SEED, 0, "seed", "N", CALLS, "seed the random arrays (default: 0)")                                              \
    X(PRINT_AFTER, 0, "print-after", "PASS", SOURCES, "print the IR on standard error after this pass, or `all`")      \
    X(KNOB, 0, "knob", "NAME=N", SOURCES, "overrule the cost model; may repeat")                                       \
    X(VERIFY_IR, 0, "verify-ir", NULL, SOURCES, "check the IR after each pass")                                        \
    X(JOBS, 'j', "jobs", "N", SOURCES, "compile on this many threads")                                                 \
    X(JSON, 0, "json", NULL, EVERY, "report in JSON")                                                                  \
    X(HELP, 'h', "help", NULL, EVERY, "show this text")                                                                \
    X(VERSION, 0, "version", NULL, COMPILE, "show the version")

typedef enum {
#define X(name, ...) OPTION_##name,
    OPTIONS(X)
#undef X
        OPTION_COUNT
} OptionName;

typedef struct {
    char letter;
    const char *name, *value;
    unsigned commands;
    const char *help;
} Option;

static const Option options[OPTION_COUNT] = {
#define X(name, ...) {__VA_ARGS__},
    OPTIONS(X)
#undef X
};

#define ARGUMENT_HELP                                                                                                  \
    "NAME is a launcher, or a kernel with --grid. Each ARG is name=VALUE, where VALUE is one of:\n"                    \
    "  4096  1e-5  True  None  'text'  fp16       a Python literal or a dtype\n"                                       \
    "  x.npy  x.npy:bf16  w.safetensors:KEY       an array from a file\n"                                              \
    "  randn:fp16:64x4096  zeros:fp32:1024        a seeded array; also rand and ones\n"                                \
    "  randint:i64:4096:0:50257                   integers from 0 up to but not including 50257\n"

static const struct {
    const char *name;
    const char *operands;
    int fewest, most;
    const char *help, *examples;
} commands[COMMAND_COUNT] = {
    [COMMAND_COMPILE] =
        {"compile", "one FILE", 1, 1,
         "usage: tilec [OPTION]... FILE          compile a file's annotated launchers\n"
         "       tilec run FILE NAME ARG...      call a launcher or a kernel\n"
         "       tilec verify FILE NAME ARG...   look for faults, and compare the devices' results\n"
         "       tilec profile FILE NAME ARG...  say what limits its speed, line by line\n"
         "       tilec tune FILE NAME ARG...     find and store its fastest config\n"
         "       tilec merge FILE... -o OUT      join tuning results, or put them into a bundle\n"
         "       tilec check FILE_OR_FOLDER...   say which kernels compile, and why others do not\n"
         "       tilec list BUNDLE               say what a bundle holds\n"
         "       tilec devices                   list the devices\n\n"
         "Each command has its own --help.\n\n"
         "FILE is a Python module with @triton.jit kernels, and launchers: the plain functions that call them.\n"
         "tilec reads it and never runs Python. To be compiled, a launcher says what it takes:\n"
         "  def softmax(x: \"fp32|fp16[rows, cols]\"): ...\n\n"
         "The output's extension says what to write:\n"
         "  .tilebin         a bundle for libtile, tilec run or tilec.load (the default)\n"
         "  .o               the same to link with libtile, and a C header beside it\n"
         "  .ptx .spv .ll .s one variant's code, for one target\n",
         "  tilec softmax.tile                      # softmax.tilebin, for every target\n"
         "  tilec softmax.tile -t cpu -o softmax.o  # and softmax.h\n"
         "  tilec add.tile -n add_kernel -s '*fp32, *fp32, *fp32, i32, 1024' -g 'cdiv(n, 1024)' -o add.ptx\n"},
    [COMMAND_RUN] = {"run", "FILE NAME ARG...", 2, INT_MAX,
                     "usage: tilec run FILE NAME ARG... [OPTION]...\n\n"
                     "Calls a function of a source or a .tilebin.\n" ARGUMENT_HELP,
                     "  tilec run softmax.tile softmax x=randn:fp32:64x1000 --time\n"
                     "  tilec run add.tile add x=ones:fp32:8 y=rand:fp32:8 --device interp --save out\n"},
    [COMMAND_VERIFY] =
        {"verify", "FILE NAME ARG...", 2, INT_MAX,
         "usage: tilec verify FILE NAME ARG... [OPTION]...\n\n"
         "Checks a call in the interpreter, and then each device's results against the interpreter's. It finds\n"
         "accesses out of bounds, races, memory that was never written, false hints, and where a NaN "
         "starts.\n" ARGUMENT_HELP,
         "  tilec verify softmax.tile softmax x=randn:fp32:8x1000 --device cpu\n"},
    [COMMAND_PROFILE] =
        {"profile", "FILE NAME ARG...", 2, INT_MAX,
         "usage: tilec profile FILE NAME ARG... [OPTION]...\n\n"
         "Times a call against the device's limits, and says where the time goes and what would help.\n" ARGUMENT_HELP,
         "  tilec profile softmax.tile softmax x=randn:fp32:256x1000 --html report.html\n"},
    [COMMAND_TUNE] = {"tune", "FILE NAME ARG...", 1, INT_MAX,
                      "usage: tilec tune FILE NAME ARG... [OPTION]...\n"
                      "       tilec tune FILE [--calls CALLS] [OPTION]...\n\n"
                      "Checks and times each config, and stores the fastest beside FILE, where later commands find "
                      "it.\n" ARGUMENT_HELP,
                      "  tilec tune softmax.tile softmax x=randn:fp32:64x{n} --size n=128..512 --budget 1m\n"
                      "  tilec tune add.tile add x=rand:fp32:9999 y=rand:fp32:9999 --sweep BLOCK=256,1024\n"},
    [COMMAND_MERGE] = {"merge", "FILE...", 1, INT_MAX,
                       "usage: tilec merge FILE... -o OUT\n\n"
                       "Joins .tuned.json files, keeping the better of two winners. If the first FILE is a .tilebin\n"
                       "that keeps its candidates, OUT is that bundle with the others' winners.\n",
                       "  tilec merge softmax.tuned.json add.tuned.json -o all.tuned.json\n"},
    [COMMAND_CHECK] = {"check", "FILE_OR_FOLDER...", 1, INT_MAX,
                       "usage: tilec check FILE_OR_FOLDER... [OPTION]...\n\n"
                       "Checks each kernel's names, calls and constructs on every branch, without types.\n",
                       "  tilec check . --target cuda\n"},
    [COMMAND_LIST] = {"list", "one BUNDLE", 1, 1,
                      "usage: tilec list BUNDLE [--json]\n\n"
                      "Lists a .tilebin's entries, and each chip's variants. It needs no device.\n",
                      "  tilec list softmax.tilebin\n"},
    [COMMAND_DEVICES] = {"devices", "no operands", 0, 0,
                         "usage: tilec devices [--json]\n\nLists the devices, with the chips whose code each runs.\n",
                         "  tilec devices --json  # also every chip that --target takes\n"},
};

static bool is_taken(const Option *option, Command command) {
    return option->commands & 1U << command;
}

const char *command_line_help(Context *context, Command command) {
    Text text = {0};
    text_printf(context, &text, "%s\nexamples:\n%s\noptions:\n", commands[command].help, commands[command].examples);
    for (const Option *option = options; option < options + OPTION_COUNT; option++) {
        if (!is_taken(option, command))
            continue;
        const char *letter = option->letter ? context_format(context, "-%c,", option->letter) : "";
        const char *form =
            context_format(context, "%-3s --%s %s", letter, option->name, option->value ? option->value : "");
        text_printf(context, &text, "  %-30s %s\n", form, option->help);
    }
    return text.bytes;
}

void command_line_fail(Context *context, CommandLine *line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *message = context_vformat(context, format, arguments);
    va_end(arguments);
    line->is_wrong = true;
    const char *command = line->command == COMMAND_COMPILE ? "" : commands[line->command].name;
    context_fail(context, NOWHERE, "%s; see tilec %s%s--help", message, command, *command ? " " : "");
}

Words command_line_split(Context *context, const char *text, char separator) {
    Words parts = {0};
    for (;;) {
        const char *end = strchrnul(text, separator);
        VEC_PUSH(context, &parts, context_copy(context, text, (size_t)(end - text)));
        if (!*end)
            return parts;
        text = end + 1;
    }
}

typedef VEC(Setting) Settings;

typedef struct {
    Context *context;
    CommandLine *line;
    Words folders;
    Settings defines, environment;
    VEC(Sweep) sweeps;
} Reader;

static int read_number(const Reader *reader, OptionName name, const char *text, int lowest, int highest) {
    char *end;
    errno = 0;
    const long number = strtol(text, &end, 10);
    if (end == text || *end || errno || number < lowest || number > highest)
        command_line_fail(reader->context, reader->line, "--%s takes a number from %d to %d, not '%s'",
                          options[name].name, lowest, highest, text);
    return (int)number;
}

static double read_tolerance(const Reader *reader, const char *text) {
    char *end;
    const double number = strtod(text, &end);
    if (*end || !(number >= 0 && number <= 1))
        command_line_fail(reader->context, reader->line, "--tolerance takes a number from 0 to 1, not '%s'", text);
    return number;
}

static Setting read_setting(const Reader *reader, OptionName name, const char *text) {
    const char *equals = strchr(text, '=');
    if (!equals || equals == text)
        command_line_fail(reader->context, reader->line, "--%s takes %s, not '%s'", options[name].name,
                          options[name].value, text);
    return (Setting){context_copy(reader->context, text, (size_t)(equals - text)), equals + 1};
}

static Sweep read_sweep(const Reader *reader, const char *text) {
    const Setting setting = read_setting(reader, OPTION_SWEEP, text);
    if (!*setting.value)
        command_line_fail(reader->context, reader->line, "--sweep %s lists no values", text);
    const char *dot = strrchr(setting.name, '.');
    if (!dot)
        return (Sweep){NULL, setting.name, setting.value};
    return (Sweep){context_copy(reader->context, setting.name, (size_t)(dot - setting.name)), dot + 1, setting.value};
}

static void read_knob(const Reader *reader, const char *text) {
    const Setting setting = read_setting(reader, OPTION_KNOB, text);
    reader->line->is_wrong = true;
    knobs_set(reader->context, &reader->line->options.passes.knobs, setting.name, setting.value);
    reader->line->is_wrong = false;
}

static void read_targets(const Reader *reader, const char *text) {
    const Words names = command_line_split(reader->context, text, ',');
    for (int i = 0; i < names.count; i++)
        VEC_PUSH(reader->context, &reader->line->targets, names.items[i]);
}

static double read_seconds(const Reader *reader, OptionName name, const char *text) {
    char *end;
    const double amount = strtod(text, &end);
    const int unit = !*end || !strcmp(end, "s") ? 1 : !strcmp(end, "m") ? 60 : !strcmp(end, "h") ? 3600 : 0;
    if (!(amount * unit > 0 && amount * unit < 1e9))
        command_line_fail(reader->context, reader->line, "--%s takes a time such as 30, 90s, 5m or 1h, not '%s'",
                          options[name].name, text);
    return amount * unit;
}

static void read_shard(const Reader *reader, const char *text) {
    const Words parts = command_line_split(reader->context, text, '/');
    TuneOptions *tune = &reader->line->tune;
    if (parts.count != 2)
        command_line_fail(reader->context, reader->line, "--shard takes I/N, as in 1/4, not '%s'", text);
    tune->shard_count = read_number(reader, OPTION_SHARD, parts.items[1], 1, 1000000);
    tune->shard = read_number(reader, OPTION_SHARD, parts.items[0], 1, tune->shard_count) - 1;
}

static void read_varied_knobs(const Reader *reader, const char *text) {
    TuneOptions *tune = &reader->line->tune;
    const Words names = command_line_split(reader->context, text, ',');
    tune->has_knobs = true;
    for (int i = 0; i < names.count; i++) {
        if (!strcmp(names.items[i], "all") || !strcmp(names.items[i], "none")) {
            tune->knobs = *names.items[i] == 'a' ? UINT_MAX : 0;
            continue;
        }
        reader->line->is_wrong = true;
        knobs_set(reader->context, &(Knobs){0}, names.items[i], "0"); /* for its message about an unknown name */
        reader->line->is_wrong = false;
        tune->knobs |= 1U << (knobs_find(names.items[i]) - knobs_table);
    }
}

static void print_ir(void *data, const char *pass, const char *text) {
    (void)data;
    (void)fprintf(stderr, "# after %s\n%s\n", pass, text);
}

static void read_print_after(const Reader *reader, const char *pass) {
    Text known = {0};
    Spelling spelling = {.typed = pass};
    bool found = !strcmp(pass, "all");
    for (const char *const *name = passes_names; *name; name++) {
        found |= !strcmp(*name, pass);
        spelling_offer(&spelling, *name);
        text_printf(reader->context, &known, "%s, ", *name);
    }
    if (!found)
        command_line_fail(reader->context, reader->line, "there is no pass '%s'%s; --print-after takes %sor all", pass,
                          spelling_hint(reader->context, &spelling), known.bytes);
    reader->line->options.passes.print = print_ir;
    reader->line->options.passes.print_after = pass;
}

static void read_option(Reader *reader, OptionName name, const char *value) {
    Context *context = reader->context;
    CommandLine *line = reader->line;
    if (options[name].value && !*value)
        command_line_fail(context, line, "--%s needs a value", options[name].name);
    switch (name) {
    case OPTION_OUTPUT: line->output = value; break;
    case OPTION_TARGET: read_targets(reader, value); break;
    case OPTION_DEVICE: line->device = value; break;
    case OPTION_LEVEL: line->options.passes.level = read_number(reader, name, value, 0, 3); break;
    case OPTION_DEFINE: VEC_PUSH(context, &reader->defines, read_setting(reader, name, value)); break;
    case OPTION_INCLUDE: VEC_PUSH(context, &reader->folders, value); break;
    case OPTION_ENV: VEC_PUSH(context, &reader->environment, read_setting(reader, name, value)); break;
    case OPTION_KERNEL_NAME: line->request.name = value; break;
    case OPTION_SIGNATURE: line->request.signature = value; break;
    case OPTION_GRID: line->request.grid = value; break;
    case OPTION_WARPS: line->request.warps = read_number(reader, name, value, 1, 64); break;
    case OPTION_STAGES: line->request.stages = read_number(reader, name, value, 0, 64); break;
    case OPTION_OUT_NAME: line->out_name = value; break;
    case OPTION_DEPFILE: line->depfile = value; break;
    case OPTION_VARIANT: line->variant = read_number(reader, name, value, 0, INT_MAX); break;
    case OPTION_TUNED: VEC_PUSH(context, &line->tuned_files, value); break;
    case OPTION_SWEEP: VEC_PUSH(context, &reader->sweeps, read_sweep(reader, value)); break;
    case OPTION_KEEP: line->options.tuning.keeps_candidates = true; break;
    case OPTION_KNOBS: read_varied_knobs(reader, value); break;
    case OPTION_SIZE: VEC_PUSH(context, &line->tune.sizes, value); break;
    case OPTION_CALLS: line->tune.calls = value; break;
    case OPTION_EXHAUSTIVE: line->tune.is_exhaustive = true; break;
    case OPTION_BUDGET: line->tune.budget = read_seconds(reader, name, value); break;
    case OPTION_TIMEOUT: line->tune.timeout = read_seconds(reader, name, value); break;
    case OPTION_MISSING: line->tune.only_missing = true; break;
    case OPTION_SHARD: read_shard(reader, value); break;
    case OPTION_SAVE: line->save_folder = value; break;
    case OPTION_TIME: line->time = true; break;
    case OPTION_EXPECT: VEC_PUSH(context, &line->expected, value); break;
    case OPTION_TOLERANCE: line->tolerance = read_tolerance(reader, value); break;
    case OPTION_PROGRAMS:
        line->programs = strcmp(value, "all") ? (uint64_t)read_number(reader, name, value, 1, INT_MAX) : UINT64_MAX;
        break;
    case OPTION_HTML: line->html = value; break;
    case OPTION_COMPARE: VEC_PUSH(context, &line->compared, value); break;
    case OPTION_LINES: line->options.emit.keeps_lines = true; break;
    case OPTION_SEED: line->seed = read_number(reader, name, value, 0, INT_MAX); break;
    case OPTION_PRINT_AFTER: read_print_after(reader, value); break;
    case OPTION_KNOB: read_knob(reader, value); break;
    case OPTION_VERIFY_IR: line->options.passes.verify = true; break;
    case OPTION_JOBS: line->options.emit.threads = read_number(reader, name, value, 1, 256); break;
    case OPTION_JSON: line->json = true; break;
    case OPTION_HELP: line->help = true; break;
    case OPTION_VERSION: line->version = true; break;
    case OPTION_COUNT: break;
    }
}

/* What getopt_long returns for the option. */
static int code_of(int index) {
    return options[index].letter ? options[index].letter : UCHAR_MAX + 1 + index;
}

/* The spellings of Triton's ahead-of-time tool that are no letter and no long name of ours. */
static void respell(int count, char **words) {
    static const char *const spellings[][2] = {{"-ns", "--num-stages"}, {"-on", "--out-name"}, {"--out-path", "-o"}};
    for (int i = 1; i < count; i++)
        for (int j = 0; j < COUNT_OF(spellings); j++)
            if (!strcmp(words[i], spellings[j][0]))
                words[i] = (char *)spellings[j][1];
}

/* `index` is the option's if another command takes it, and else OPTION_COUNT. */
static _Noreturn void refuse_option(const Reader *reader, const char *word, int index) {
    Context *context = reader->context;
    const char *name = word + strspn(word, "-");
    Spelling spelling = {.typed = context_copy(context, name, strcspn(name, "="))};
    for (int i = 0; i < OPTION_COUNT; i++)
        if (is_taken(&options[i], reader->line->command))
            spelling_offer(&spelling, options[i].name);
    if (spelling.nearest)
        spelling.nearest = context_format(context, "--%s", spelling.nearest);
    if (index == OPTION_COUNT)
        command_line_fail(context, reader->line, "there is no option %s%s", word, spelling_hint(context, &spelling));
    command_line_fail(context, reader->line, "there is no option %s here, but `tilec %s` has it", word,
                      commands[__builtin_ctz(options[index].commands)].name);
}

/* Returns the operands, which may stand before, among and after the options. */
static Words read_options(Reader *reader, int count, char **words) {
    Context *context = reader->context;
    Text letters = {0};
    text_printf(context, &letters, "-:");
    struct option *names = NEW_ARRAY(context, struct option, OPTION_COUNT + 1);
    for (int i = 0; i < OPTION_COUNT; i++) {
        names[i] =
            (struct option){options[i].name, options[i].value ? required_argument : no_argument, NULL, code_of(i)};
        if (options[i].letter)
            text_printf(context, &letters, "%c%s", options[i].letter, options[i].value ? ":" : "");
    }

    respell(count, words);
    Words operands = {0};
    for (int at = optind, code; (code = getopt_long(count, words, letters.bytes, names, NULL)) != -1; at = optind) {
        int index = 0;
        while (index < OPTION_COUNT && code_of(index) != code)
            index++;
        if (code == 1)
            VEC_PUSH(context, &operands, optarg);
        else if (code == ':')
            command_line_fail(context, reader->line, "%s needs a value", words[at]);
        else if (index == OPTION_COUNT || !is_taken(&options[index], reader->line->command))
            refuse_option(reader, words[at], index);
        else
            read_option(reader, index, optarg ? optarg : "");
    }
    for (int i = optind; i < count; i++)
        VEC_PUSH(context, &operands, words[i]);
    return operands;
}

static void read_operands(Context *context, CommandLine *line, Words operands) {
    if (operands.count < commands[line->command].fewest || operands.count > commands[line->command].most)
        command_line_fail(context, line, "expected %s", commands[line->command].operands);
    if (line->command == COMMAND_CHECK || line->command == COMMAND_MERGE) {
        line->arguments = operands;
        return;
    }
    if (operands.count > 0)
        line->options.path = operands.items[0];
    if (operands.count > 1)
        line->request.name = operands.items[1];
    for (int i = 2; i < operands.count; i++) {
        if (strchr(operands.items[i], '=') == NULL || operands.items[i][0] == '=')
            command_line_fail(context, line, "an argument is name=VALUE, not '%s'", operands.items[i]);
        VEC_PUSH(context, &line->arguments, operands.items[i]);
    }
    if (line->command == COMMAND_COMPILE && !line->request.name && (line->request.signature || line->request.grid))
        command_line_fail(context, line, "--signature and --grid need --kernel-name");
}

/* A first word that is no command is the file to compile, unless it looks much more like a command. */
static Command read_command(Context *context, CommandLine *line, const char *word) {
    Spelling spelling = {.typed = word};
    for (Command command = 0; command < COMMAND_COUNT; command++) {
        if (!strcmp(word, commands[command].name))
            return command;
        spelling_offer(&spelling, commands[command].name);
    }
    if (*word && *word != '-' && !strpbrk(word, "./") && !file_exists(word))
        command_line_fail(context, line, "'%s' is no command or file%s", word, spelling_hint(context, &spelling));
    return COMMAND_COUNT;
}

void command_line_read(Context *context, CommandLine *line, int count, char **words) {
    line->tolerance = -1;
    line->options.passes.level = 3;
    line->help = count > 1 && !strcmp(words[1], "help");
    count -= line->help;
    words += line->help;
    const Command command = count > 1 ? read_command(context, line, words[1]) : COMMAND_COUNT;
    if (command != COMMAND_COUNT) {
        line->command = command;
        count--;
        words++;
    }

    line->device = line->command == COMMAND_VERIFY ? NULL : "auto";
    Reader reader = {.context = context, .line = line};
    const Words operands = read_options(&reader, count, words);
    line->options.frontend = (FrontendOptions){reader.folders.items,
                                               reader.folders.count,
                                               reader.defines.items,
                                               reader.defines.count,
                                               reader.environment.items,
                                               reader.environment.count,
                                               stderr};
    line->options.tuning.sweeps = reader.sweeps.items;
    line->options.tuning.sweep_count = reader.sweeps.count;
    line->options.tuning.kept_knobs = line->tune.knobs;
    line->options.tuning.notes = stderr;
    if (!line->help && !line->version)
        read_operands(context, line, operands);
}
