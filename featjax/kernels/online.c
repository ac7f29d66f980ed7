/* Takes many learners through trials, one trial at a time. Each lane of a vector is one learner.
 *
 * It knows no equations. It interprets the scalar program that `assembly.py` makes from a traced
 * step, on so few lanes at a time that their weights stay in a core's first cache.
 *
 * `setup.py` compiles this file once for each instruction set and REAL, naming the entry point
 * ADVANCE.
 */
#include <stdlib.h>
#include <string.h>

#include "vectors.h"
#include "functions.h"

/* In the order of `OPERATIONS` in `graph.py`. */
enum {
    END, COPY, DOT, ADD, SUB, MUL, DIV, MAX, MIN, LT, LE, EQ, SELECT, AND, OR, XOR,
    ABS, SQRT, EXP, EXPM1, TANH, LOG, SIN, COS, FLOOR, ERF_INV,
    INTEGER_ADD, INTEGER_SUB, INTEGER_MUL, INTEGER_LT, INTEGER_EQ, SHIFT_RIGHT, TO_REAL,
    THREEFRY_FIRST, THREEFRY_SECOND, THREEFRY_BOTH,
};

/* A slot holds one number of each learner in a block. Two vectors share each instruction's cost. */
enum { SLOT_BYTES = 128, VECTORS = SLOT_BYTES / VECTOR_BYTES, BLOCK = SLOT_BYTES / sizeof(real) };
typedef union { vector part[VECTORS]; word lane[BLOCK]; } slot;

/* `online.py` declares the same fields. Arrays are in C order, and one that does not apply is null.
 * Memory starts with the slots of the first five counts, then the seed and the step's number. */
typedef struct {
    int64_t constant_count, fixed_count, state_count, columns, opening_columns, results, slots;
    int64_t runs, lanes, steps, first_number, segments, rows_by_lane;
    const int32_t *setup, *opening, *step; /* The three programs. */
    const int32_t *result_slots;           /* (result) */
    const word *constants;                 /* (constant) */
    const word *table, *opening_table;     /* (row, column) */
    const int32_t *opens;                  /* (row): its row of `opening_table`, or −1. */
    const int32_t *rows;                   /* (run, step), or (run, step, lane). −1 ends a run. */
    const int32_t *segment;                /* (step): which of the seeds it has. */
    const word *seeds;                     /* (run, segment, lane) */
    const word *fixed;                     /* (run, number, lane) */
    word *state;                           /* (run, number, lane) */
    word *outputs;                         /* (run, step, result, lane) */
} request;

#define AT(k) (((slot *)(memory + code[k]))->part[v])
#define A AT(1)
#define B AT(2)
#define C AT(3)
#define BITS(x) ((integers)(x))
#define WORDS(x) ((words)(x))

/* Applies an operation to each instruction of a series: a target, and then its operands. */
#define APPLY(name, operands, value)                                                               \
    case name:                                                                                     \
        for (; instructions--; code += 1 + (operands)) {                                           \
            slot result;                                                                           \
            UNROLLED(v, VECTORS) result.part[v] = (vector)(value);                                 \
            char *const target = memory + code[0];                                                 \
            UNROLLED(v, VECTORS) ((slot *)target)->part[v] = result.part[v];                       \
        }                                                                                          \
        break

/* The first operand, plus the products of the pairs after it. */
INLINE const int32_t *dots(char *memory, const int32_t *code, count instructions, count pairs) {
    for (; instructions--; code += 2 + 2 * pairs) {
        slot sum;
        char *const target = memory + code[0];
        if (pairs == 1) {
            UNROLLED(v, VECTORS) sum.part[v] = B * C + A;
        } else {
            /* The first operand may be a weight, whose size would swallow each small term. */
            UNROLLED(v, VECTORS) sum.part[v] = B * C;
            for (count k = 4; k < 2 + 2 * pairs; k += 2)
                UNROLLED(v, VECTORS) sum.part[v] += AT(k) * AT(k + 1);
            UNROLLED(v, VECTORS) sum.part[v] += A;
        }
        UNROLLED(v, VECTORS) ((slot *)target)->part[v] = sum.part[v];
    }
    return code;
}

/* A program is a list of series. Each starts with its operation, its length, and the operands of
 * one instruction. A slot is given by its offset in bytes. */
static void interpret(char *memory, const int32_t *code) {
    while (code[0] != END) {
        const int32_t operation = code[0], pairs = code[2] / 2;
        count instructions = code[1];
        code += 3;
        switch (operation) {
        case DOT:
            if (pairs == 1) code = dots(memory, code, instructions, 1);
            else if (pairs == 2) code = dots(memory, code, instructions, 2);
            else if (pairs == 3) code = dots(memory, code, instructions, 3);
            else code = dots(memory, code, instructions, pairs);
            break;
        APPLY(COPY, 1, A);
        APPLY(ADD, 2, A + B);
        APPLY(SUB, 2, A - B);
        APPLY(MUL, 2, A * B);
        APPLY(DIV, 2, A / B);
        APPLY(MAX, 2, where((A > B) | (A != A), A, B));
        APPLY(MIN, 2, where((A < B) | (A != A), A, B));
        APPLY(LT, 2, A < B);
        APPLY(LE, 2, A <= B);
        APPLY(EQ, 2, A == B);
        APPLY(SELECT, 3, where(BITS(A), B, C));
        APPLY(AND, 2, BITS(A) & BITS(B));
        APPLY(OR, 2, BITS(A) | BITS(B));
        APPLY(XOR, 2, BITS(A) ^ BITS(B));
        APPLY(ABS, 1, BITS(A) & ~BITS(-ZERO));
        APPLY(SQRT, 1, sqrt_of(A));
        APPLY(EXP, 1, exp_of(A));
        APPLY(EXPM1, 1, expm1_of(A));
        APPLY(TANH, 1, tanh_of(A));
        APPLY(LOG, 1, log_of(A));
        APPLY(SIN, 1, sin_of(A));
        APPLY(COS, 1, cos_of(A));
        APPLY(FLOOR, 1, floor_of(A));
        /* The rest are for words of 32 bits, and are in no program of doubles. */
        APPLY(ERF_INV, 1, erf_inv_of(A));
        APPLY(INTEGER_ADD, 2, WORDS(A) + WORDS(B));
        APPLY(INTEGER_SUB, 2, WORDS(A) - WORDS(B));
        APPLY(INTEGER_MUL, 2, WORDS(A) * WORDS(B));
        APPLY(INTEGER_LT, 2, BITS(A) < BITS(B));
        APPLY(INTEGER_EQ, 2, BITS(A) == BITS(B));
        APPLY(SHIFT_RIGHT, 2, (WORDS(A) >> (WORDS(B) & 31)) & WORDS(WORDS(B) < 32));
        APPLY(TO_REAL, 1, __builtin_convertvector(BITS(A), vector));
        APPLY(THREEFRY_FIRST, 3, threefry(WORDS(A), WORDS(B), WORDS(C)).first);
        APPLY(THREEFRY_SECOND, 3, threefry(WORDS(A), WORDS(B), WORDS(C)).second);
        APPLY(THREEFRY_BOTH, 3, random_bits(WORDS(A), WORDS(B), WORDS(C)));
        }
    }
}

INLINE void broadcast(slot *to, const word *from, count length) {
    EACH(i, length) {
        const vector value = (vector)(from[i] + (words){0});
        UNROLLED(v, VECTORS) to[i].part[v] = value;
    }
}

/* Takes the block of lanes from `first` through one run. */
static void advance(const request *task, slot *memory, count run, count first) {
    const count lanes = task->lanes;
    slot *const fixed = memory + task->constant_count;
    slot *const state = fixed + task->fixed_count;
    slot *const row = state + task->state_count;
    slot *const opening_row = row + task->columns;
    slot *const seed = opening_row + task->opening_columns;
    slot *const number = seed + 1;
    const word *const given = task->fixed + run * task->fixed_count * lanes + first;
    word *const stored = task->state + run * task->state_count * lanes + first;

    EACH(i, task->fixed_count) memcpy(&fixed[i], given + i * lanes, SLOT_BYTES);
    EACH(i, task->state_count) memcpy(&state[i], stored + i * lanes, SLOT_BYTES);
    interpret((char *)memory, task->setup);
    EACH(step, task->steps) {
        const count at = run * task->steps + step;
        const int32_t *const rows = task->rows + (task->rows_by_lane ? at * lanes + first : at);
        if (rows[0] < 0) break;
        if (task->rows_by_lane) {
            const count columns = task->columns;
            EACH(n, BLOCK) {
                const word *const values = task->table + rows[n] * columns;
                EACH(i, columns) row[i].lane[n] = values[i];
            }
        } else {
            broadcast(row, task->table + rows[0] * task->columns, task->columns);
        }
        broadcast(number, &(word){task->first_number + step}, 1);
        if (task->seeds) {
            const count segment = run * task->segments + task->segment[step];
            memcpy(seed, task->seeds + segment * lanes + first, SLOT_BYTES);
        }
        if (task->opens && task->opens[rows[0]] >= 0) {
            const count columns = task->opening_columns;
            broadcast(opening_row, task->opening_table + task->opens[rows[0]] * columns, columns);
            interpret((char *)memory, task->opening);
        }
        interpret((char *)memory, task->step);
        if (task->outputs) EACH(i, task->results) {
            word *const to = task->outputs + (at * task->results + i) * lanes + first;
            memcpy(to, &memory[task->result_slots[i]], SLOT_BYTES);
        }
    }
    EACH(i, task->state_count) memcpy(stored + i * lanes, &state[i], SLOT_BYTES);
}

/* Returns 1 if memory ran out, and otherwise 0. */
int ADVANCE(const request *task) {
    slot *const memory = aligned_alloc(SLOT_BYTES, task->slots * SLOT_BYTES);
    if (!memory) return 1;
    const uint64_t mode = float_mode();
    set_float_mode(mode | FLUSH_TO_ZERO);
    memset(memory, 0, task->slots * SLOT_BYTES);
    broadcast(memory, task->constants, task->constant_count);
    EACH(run, task->runs) EACH(i, task->lanes / BLOCK) advance(task, memory, run, i * BLOCK);
    set_float_mode(mode);
    free(memory);
    return 0;
}
