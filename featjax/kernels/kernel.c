/* The simulator's CPU kernel: trains networks from stop to stop, and records them at each.
 *
 * `setup.py` compiles this file once for each instruction set, REAL and NETWORK_LANES, naming the
 * entry point ADVANCE, and once without ADVANCE for the code that chooses among them. It uses
 * nothing of Python or JAX, so neither's upgrade calls for a rebuild.
 */
#ifndef ADVANCE

/* Raise this, and `_VERSION` in `__init__.py`, with any change to either kernel's `request`. */
int featjax_version(void) { return 3; }

/* The bytes in the widest vector that this CPU and the kernel both have; 0 if there is none. */
int featjax_vector_bytes(void) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
    return __builtin_cpu_supports("avx512f") ? 64 : 32;
#else
    return 16;
#endif
}

#else

#include "matrix.h"
#include "network.h"
#include "diagonal.h"
#include "settling.h"

/* Where the present networks' values for the present stop go. */
typedef struct { count first, networks, stop, stops; } place;

INLINE void put(place at, real *record, count size, count index, cell value) {
    real *to = &record[(at.first * at.stops + at.stop) * size + index];
    EACH(n, at.networks) to[n * at.stops * size] = LANE(value, n);
}

static void record_fit(network *net, place at, matrix readout, real *error, real *strength) {
    stack *memory = &net->memory;
    matrix b = net->weights[net->last];
    if (error && net->task->diagonal) put(at, error, 1, 0, diagonal_error(net, readout, b));
    else if (error) {
        matrix output = product(memory, by_inputs(net, 0, readout), transpose(memory, b));
        matrix gap = sum(memory, output, ZERO - 1, net->y);
        put(at, error, 1, 0, dot(gap, gap));
    }
    if (strength) EACH(i, net->task->modes) {
        cell value = dot(row_range(readout, i, i + 1), row_range(b, i, i + 1));
        put(at, strength, net->task->modes, i, value);
    }
}

/* Returns whether any of the networks still has finite weights. */
static int record(network *net, place at) {
    const request *task = net->task;
    if (task->error || task->mode_strength)
        record_fit(net, at, feedforward_readout(net), task->error, task->mode_strength);
    matrix trained = task->dynamics == ONE_STEP ? net->weights[0] : settled_readout(net);
    record_fit(net, at, trained, task->settled_error, task->settled_mode_strength);
    cell all = ZERO;
    EACH(layer, task->layers) {
        cell norm = root(dot(net->weights[layer], net->weights[layer]));
        put(at, task->weight_norm, task->layers, layer, norm);
        all += norm;
    }
    const count terms = task->layers * TERMS;
    if (task->update_norm) EACH(i, terms) put(at, task->update_norm, terms, i, net->path[i]);
    EACH(n, at.networks) if (__builtin_isfinite(LANE(all, n))) return 1;
    return 0;
}

/* A matrix that is the same for every network. */
static matrix shared(stack *memory, const real *values, count rows, count columns, int turned) {
    matrix m = turned ? zeros(memory, columns, rows) : zeros(memory, rows, columns);
    matrix view = turned ? transposed(m) : m;
    EACH(i, rows) EACH(j, columns) AT(view, i, j) += values[i * columns + j];
    return m;
}

/* Copies the weights in from the request, or back out. Spare lanes keep their zeros. */
static void exchange(network *net, place at, int out) {
    EACH(layer, net->last + 1) {
        matrix w = layer < net->last ? transposed(net->weights[layer]) : net->weights[layer];
        real *given = net->task->weights[layer] + at.first * w.rows * w.columns;
        EACH(n, at.networks) EACH(i, w.rows) EACH(j, w.columns) {
            if (out) *given++ = LANE(AT(w, i, j), n);
            else LANE(AT(w, i, j), n) = *given++;
        }
    }
}

static void train(network *net, place at, const matrix *pushes) {
    const request *task = net->task;
    net->gamma = net->learning_rate = net->oja = net->anti_hebbian = ZERO;
    EACH(n, at.networks) {
        real eta = task->eta[at.first + n];
        LANE(net->gamma, n) = task->gamma[at.first + n];
        LANE(net->learning_rate, n) = task->learning_rate[at.first + n];
        LANE(net->oja, n) = eta > 0 ? eta : 0;
        LANE(net->anti_hebbian, n) = eta > 0 ? 0 : eta;
    }
    exchange(net, at, 0);
    const count mark = net->memory.used;
    const int diagonal = task->diagonal && task->dynamics == ONE_STEP;
    for (int finite = 1; at.stop < at.stops; at.stop++) {
        if (task->nudges[at.stop]) EACH(layer, task->layers) {
            matrix w = net->weights[layer], push = pushes[layer];
            real size = task->nudges[at.stop];
            EACH_VECTOR(w, i, j) VECTOR(w, i, j) *= 1 + size * VECTOR(push, i, j);
        }
        EACH(i, task->layers * TERMS) net->path[i] = ZERO;
        EACH(epoch, finite ? task->gaps[at.stop] : 0) {
            diagonal ? diagonal_epoch(net) : general_epoch(net);
            net->memory.used = mark;
        }
        finite = record(net, at);
        net->memory.used = mark;
    }
    exchange(net, at, 1);
}

static void train_all(network *net) {
    const request *task = net->task;
    const int64_t *widths = task->widths;
    stack *memory = &net->memory;
    matrix weights[task->layers], pushes[task->layers];
    net->weights = weights;
    net->path = empty(memory, 1, task->layers * TERMS).data;
    if (!task->diagonal) {
        net->x = shared(memory, task->x, task->items, widths[0], 0);
        net->y = shared(memory, task->y, task->items, widths[task->layers], 0);
    }
    EACH(i, task->layers)
        pushes[i] = shared(memory, task->pushes[i], widths[i + 1], widths[i], i < net->last);
    for (count first = 0, mark = memory->used; first < task->networks; first += NETWORKS) {
        EACH(i, task->layers) weights[i] = zeros(memory, pushes[i].rows, pushes[i].columns);
        train(net, (place){first, least(NETWORKS, task->networks - first), 0, task->stops}, pushes);
        memory->used = mark;
    }
}

/* Returns 1 if memory ran out, and otherwise 0. */
int ADVANCE(const request *task) {
    const count capacity = 32 * (task->layers + 1);
    struct block *const blocks = calloc(capacity, sizeof(struct block));
    if (!blocks) return 1;
    network net = {.task = task, .memory = {blocks, 0, capacity}, .last = task->layers - 1};
    const uint64_t mode = float_mode();
    volatile int failed = 1;
    set_float_mode(mode | FLUSH_TO_ZERO);
    if (!setjmp(net.memory.out_of_memory)) {
        train_all(&net);
        failed = 0;
    }
    set_float_mode(mode);
    EACH(i, capacity) free(blocks[i].start);
    free(blocks);
    return failed;
}

#endif
