/* The primitives that read a package's data, as when its configs are in a YAML file. */
#include "frontend/modules.h"

#include <string.h>
#include <yaml.h>

enum { READER_STEPS = 4096 }; /* for its buffers, which a failure leaves allocated until the context ends */

/* read_file(path) -> its text, or None */
static Object *read_file(Evaluator *evaluator, Object **arguments) {
    const Source *source = modules_read_data(evaluator, arguments[0]->text);
    return source ? object_text(evaluator, source->text, source->length) : evaluator->none;
}

typedef struct {
    Evaluator *evaluator;
    Object *make_plain, *make_mapping;
    yaml_parser_t parser;
    yaml_event_t event;
    Map anchors, plain_scalars;
} Reader;

static void close_reader(void *handle) {
    Reader *reader = handle;
    yaml_event_delete(&reader->event);
    yaml_parser_delete(&reader->parser);
}

static _Noreturn void refuse(const Reader *reader, yaml_mark_t mark, const char *problem) {
    evaluator_raise(reader->evaluator, "ValueError", "line %zu of this YAML cannot be read: %s", mark.line + 1,
                    problem);
}

static yaml_event_type_t advance(Reader *reader) {
    yaml_event_delete(&reader->event);
    if (!yaml_parser_parse(&reader->parser, &reader->event))
        refuse(reader, reader->parser.problem_mark, reader->parser.problem ? reader->parser.problem : "out of memory");
    return reader->event.type;
}

static Object *read_scalar(Reader *reader) {
    Evaluator *evaluator = reader->evaluator;
    const size_t length = reader->event.data.scalar.length;
    const char *text = context_copy(evaluator->context, reader->event.data.scalar.value, length);
    if (reader->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return object_text(evaluator, text, length);
    Object *known = map_find(&reader->plain_scalars, text, length + 1);
    if (!known)
        known = call_with(evaluator, reader->make_plain, OBJECTS(object_text(evaluator, text, length)));
    return *map_slot(evaluator->context, &reader->plain_scalars, text, length + 1) = known;
}

/* The node that starts with the current event. */
static Object *read_node(Reader *reader) {
    Evaluator *evaluator = reader->evaluator;
    const yaml_event_t *event = &reader->event;
    const yaml_event_type_t type = event->type;
    /* Every kind of node starts with its anchor, and all but an alias go on with a tag. */
    const char *anchor = (const char *)event->data.scalar.anchor;
    anchor = anchor ? evaluator_name(evaluator, anchor) : NULL;
    Object *node = type == YAML_ALIAS_EVENT && anchor ? map_find(&reader->anchors, anchor, strlen(anchor)) : NULL;
    if (node)
        return node;
    if (type == YAML_ALIAS_EVENT || event->data.scalar.tag)
        refuse(reader, event->start_mark, "it has a tag, or an alias of no finished node");
    evaluator_descend(evaluator);
    node = type == YAML_SCALAR_EVENT ? read_scalar(reader) : object_new(evaluator, OBJECT_LIST);
    while (type != YAML_SCALAR_EVENT && advance(reader) != YAML_SEQUENCE_END_EVENT &&
           event->type != YAML_MAPPING_END_EVENT)
        object_append(evaluator, node, read_node(reader));
    if (type == YAML_MAPPING_START_EVENT)
        node = call_with(evaluator, reader->make_mapping, OBJECTS(node));
    evaluator->depth--;
    if (anchor)
        *map_slot(evaluator->context, &reader->anchors, anchor, strlen(anchor)) = node;
    return node;
}

/* read_yaml(text, what makes a plain scalar's value, what makes a dict of a list of keys and values) */
static Object *read_yaml(Evaluator *evaluator, Object **arguments) {
    Reader *reader = NEW(evaluator->context, Reader);
    *reader = (Reader){evaluator, arguments[1], .make_mapping = arguments[2]};
    context_defer(evaluator->context, close_reader, reader);
    if (!yaml_parser_initialize(&reader->parser))
        context_fail(evaluator->context, NOWHERE, "out of memory");
    evaluator_spend(evaluator, READER_STEPS);
    yaml_parser_set_input_string(&reader->parser, (const unsigned char *)arguments[0]->text, arguments[0]->length);
    advance(reader);
    if (advance(reader) == YAML_STREAM_END_EVENT)
        return evaluator->none;
    advance(reader);
    Object *root = read_node(reader);
    advance(reader);
    if (advance(reader) != YAML_STREAM_END_EVENT)
        refuse(reader, reader->event.start_mark, "a second document starts there");
    close_reader(reader);
    return root;
}

const Primitive data_primitives[] = {{"read_file", "s", read_file}, {"read_yaml", "sff", read_yaml}, {0}};
