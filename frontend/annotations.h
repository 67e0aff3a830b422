/* Annotations are read as syntax and never evaluated, so that any other kind does no harm. */
#ifndef TILEC_FRONTEND_ANNOTATIONS_H
#define TILEC_FRONTEND_ANNOTATIONS_H

#include "frontend/evaluator.h"

/* None, or a pair: ("array", text), ("literal", values), ("optional", another pair) or ("name", its last name). */
Object *annotation_read(Evaluator *evaluator, const Closure *function, const Node *annotation);

/* Whether a top-level statement defines a launcher that can be compiled from its annotations. */
bool annotation_marks_launcher(const Node *statement);

#endif
