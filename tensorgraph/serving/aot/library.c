/* The part of a compiled library that is the same for every model: arguments, messages and the weights file.
 *
 * Memory and threads are those of tensorgraph's run time, of which each instance has a table. The names in
 * capitals that are not defined here come from numbers.h, which is generated.
 */
#define _GNU_SOURCE
#include "library.h"
#include "numbers.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MESSAGE_BYTES = 2048, SHOWN_ELEMENTS = 8 };

typedef int64_t *Block;

typedef struct {
    char magic[8];
    uint32_t version, checksum;
    uint64_t bytes;
} FileHead;

typedef struct {
    uint64_t labelBytes, dataBytes;
    char label[]; /* The name and the type, each ended by a zero. */
} Record;

typedef struct {
    int64_t table[TABLE_WORDS];
    pthread_rwlock_t lock;
    int64_t references; /* The caller's, and one for each output that has not been freed. */
    unsigned forks;
    FileHead *file; /* The whole weights file. The variables are updated where they are in it. */
    void *variables[];
} Model;

typedef struct {
    const TgSignature *signature;
    char *message;
    int status;
} Call;

typedef struct { /* An input or an output that is not a scalar. */
    char *data;
    int64_t shape[];
} Array;

static __thread char message[MESSAGE_BYTES];
static unsigned forks;
static uint32_t crcTable[8][256];

/* Messages */

static void append(char *text, const char *format, ...) {
    size_t used = strlen(text);
    va_list values;
    va_start(values, format);
    vsnprintf(text + used, MESSAGE_BYTES - used, format, values);
    va_end(values);
}

#define FAIL(status, ...) (snprintf(message, MESSAGE_BYTES, __VA_ARGS__), status)

const char *tgError(void) { return message; }

static int64_t headerBytes(int rank) { return (DIMS + rank + 7) / 8 * 64; }

/* Or -1 if no array can have this shape. */
static int64_t byteCount(int itemsize, int rank, const int64_t *shape) {
    int64_t bytes = itemsize;
    for (int axis = 0; axis < rank; axis++)
        if (shape[axis] < 0 || __builtin_mul_overflow(bytes, shape[axis], &bytes)) return -1;
    return bytes;
}

static void appendArray(char *text, const TgPiece *piece, Block block) {
    int64_t count = byteCount(1, piece->rank, block + DIMS), size = piece->itemsize, spare = 64 - 8 * size;
    append(text, piece->rank ? "[" : "");
    for (int64_t k = 0; k < count && k < SHOWN_ELEMENTS; k++) {
        union {
            uint64_t bits;
            float single;
            double wide;
        } x = {0};
        memcpy(&x, (char *)block + headerBytes(piece->rank) + k * size, size);
        append(text, k ? " " : "");
        if (piece->kind == 'f') append(text, "%.7g", size == 4 ? x.single : x.wide);
        else if (piece->kind == 'i') append(text, "%" PRId64, (int64_t)(x.bits << spare) >> spare);
        else append(text, "%" PRIu64, x.bits);
    }
    append(text, !piece->rank ? "" : count > SHOWN_ELEMENTS ? " ...]" : "]");
}

/* The table's `host`. All that is left for it is to put a failure into words. */
static int64_t report(Call *call, int64_t number, int64_t *words, void *arguments) {
    const TgSite *site = call->signature->sites + number;
    if (!__sync_bool_compare_and_swap(&call->status, OK, site->status)) return RAISED;
    *call->message = 0;
    for (const TgPiece *piece = site->pieces; piece->kind; piece++) {
        append(call->message, "%s", piece->text);
        if (piece->kind == 'n') append(call->message, "%" PRId64, *words++);
        else if (piece->kind != ' ') appendArray(call->message, piece, (Block)*words++);
    }
    return RAISED;
}

static int64_t carryOn(void *last) { return 0; }

/* The run time */

static Block allocate(Model *model, int64_t bytes) {
    return ((Block (*)(void *, int64_t))model->table[ALLOCATE])(model->table, bytes);
}

static void release(Model *model, Block block) {
    ((void (*)(void *, Block))model->table[RELEASE])(model->table, block);
}

static void tell(Model *model, int function) { ((void (*)(void *))model->table[function])(model->table); }

static void letGo(Model *model) {
    if (__atomic_sub_fetch(&model->references, 1, __ATOMIC_ACQ_REL)) return;
    tell(model, DRAIN);
    free(model);
}

static void countFork(void) { forks++; }

/* The child of a fork has none of the workers, so it starts a new pool. */
static void followFork(Model *model) {
    if (__atomic_load_n(&model->forks, __ATOMIC_ACQUIRE) == forks) return;
    pthread_rwlock_wrlock(&model->lock);
    if (model->forks != forks) tell(model, RESET);
    __atomic_store_n(&model->forks, forks, __ATOMIC_RELEASE);
    pthread_rwlock_unlock(&model->lock);
}

static void setUp(void) {
    pthread_atfork(NULL, NULL, countFork);
    /* Row k is what a byte adds to a CRC-32C when k more follow it. */
    for (uint32_t byte = 0; byte < 256; byte++)
        for (uint32_t bit = 0, crc = byte; bit < 64; bit++)
            crcTable[bit / 8][byte] = crc = crc >> 1 ^ (crc & 1) * 0x82F63B78;
}

/* The weights file */

static uint64_t padded(uint64_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

/* CRC-32C of all that follows the checksum. */
static uint32_t checksum(const FileHead *file) {
    uint32_t crc = ~0u;
    for (uint64_t at = offsetof(FileHead, bytes), word; at < file->bytes; at += 8) {
        memcpy(&word, (const char *)file + at, 8);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++) crc ^= crcTable[7 - k][word >> 8 * k & 255];
    }
    return ~crc;
}

static int readFile(FILE *stream, const char *path, FileHead **file) {
    FileHead head;
    struct stat about;
    if (fstat(fileno(stream), &about) || !S_ISREG(about.st_mode))
        return FAIL(FILE_ERROR, "Cannot read %s: it is not a regular file.", path);
    if (!fread(&head, sizeof head, 1, stream) || memcmp(head.magic, MAGIC, sizeof head.magic))
        return FAIL(BAD_WEIGHTS, "%s is not a weights file.", path);
    if (head.version != VERSION)
        return FAIL(BAD_WEIGHTS, "%s has version %u, and this library reads version %d.", path, head.version, VERSION);
    if (head.bytes != (uint64_t)about.st_size || head.bytes % ALIGNMENT)
        return FAIL(BAD_WEIGHTS, "%s is damaged: it has %jd bytes, not %" PRIu64 ".", path, (intmax_t)about.st_size,
                    head.bytes);
    if (!(*file = aligned_alloc(ALIGNMENT, head.bytes))) return FAIL(OUT_OF_MEMORY, "Out of memory for %s.", path);
    **file = head;
    if (!fread(*file + 1, head.bytes - sizeof head, 1, stream)) return FAIL(FILE_ERROR, "Cannot read all of %s.", path);
    if (checksum(*file) != head.checksum) return FAIL(BAD_WEIGHTS, "%s is damaged: its checksum does not match.", path);
    return OK;
}

static int byName(const void *name, const void *weight) { return strcmp(name, ((const TgWeight *)weight)->name); }

static int findVariables(Model *model, const char *path) {
    for (uint64_t at = ALIGNMENT, left; (left = model->file->bytes - at);) {
        Record *record = (Record *)((char *)model->file + at);
        uint64_t label = record->labelBytes, bytes = record->dataBytes, start = padded(sizeof *record + label);
        if (!label || label > left - sizeof *record || bytes > left - start || record->label[label - 1] ||
            strlen(record->label) + 1 == label)
            return FAIL(BAD_WEIGHTS, "%s is damaged at byte %" PRIu64 ".", path, at);
        const char *name = record->label, *type = name + strlen(name) + 1;
        const TgWeight *wanted = bsearch(name, tgWeights, tgWeightCount, sizeof *wanted, byName);
        if (wanted && (strcmp(type, wanted->type) || bytes != wanted->bytes))
            return FAIL(BAD_WEIGHTS, "%s is for another model: its %s is %s, not %s.", path, name, type, wanted->type);
        if (wanted) model->variables[wanted - tgWeights] = (char *)record + start;
        at += start + padded(bytes);
    }
    for (int k = 0; k < tgWeightCount; k++)
        if (!model->variables[k])
            return FAIL(BAD_WEIGHTS, "%s is for another model: it lacks %s.", path, tgWeights[k].name);
    return OK;
}

static int load(Model *model, const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not make it wait. */
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "rb");
    if (!stream) return FAIL(FILE_ERROR, "Cannot read %s: %m.", path);
    int status = readFile(stream, path, &model->file);
    fclose(stream);
    return status ? status : findVariables(model, path);
}

static int writeFile(Model *model, FILE *stream) {
    pthread_rwlock_rdlock(&model->lock);
    FileHead head = *model->file;
    head.checksum = checksum(model->file);
    int written = fwrite(&head, sizeof head, 1, stream) && fwrite(model->file + 1, head.bytes - sizeof head, 1, stream);
    pthread_rwlock_unlock(&model->lock);
    written = written && !fflush(stream) && !fsync(fileno(stream));
    return !fclose(stream) && written;
}

int tgSave(void *model, const char *path) {
    if (!model || !path) return FAIL(BAD_ARGUMENT, "The model or the path is null.");
    struct stat old;
    int replaces = !stat(path, &old);
    if (replaces && !S_ISREG(old.st_mode)) return FAIL(FILE_ERROR, "Cannot write %s: it is not a regular file.", path);
    static unsigned drafts;
    char draft[PATH_MAX + 64];
    snprintf(draft, sizeof draft, "%s.%d-%u.draft", path, (int)getpid(), __sync_fetch_and_add(&drafts, 1));
    FILE *stream = fopen(draft, "wbe");
    if (stream && replaces) fchmod(fileno(stream), old.st_mode & 0777);
    if (stream && writeFile(model, stream) && !rename(draft, path)) return OK;
    int status = FAIL(FILE_ERROR, "Cannot write %s: %m.", path);
    if (stream) unlink(draft);
    return status;
}

/* Instances */

static int cores(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
}

int tgCreate(const char *path, int threads, void **result) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (result) *result = NULL;
    if (!path || !result) return FAIL(BAD_ARGUMENT, "The path or the place for the model is null.");
    if (threads < 0 || threads > MOST_THREADS)
        return FAIL(BAD_ARGUMENT, "The number of threads must be between 0 and %d, not %d.", MOST_THREADS, threads);
    if (tgMissingFeature())
        return FAIL(UNSUPPORTED_CPU, "This processor lacks %s. Compile the model with a lower --cpu.",
                    tgMissingFeature());
    pthread_once(&once, setUp);
    size_t bytes = padded(sizeof(Model) + tgWeightCount * sizeof(void *));
    Model *model = aligned_alloc(ALIGNMENT, bytes);
    if (!model) return FAIL(OUT_OF_MEMORY, "Out of memory.");
    memset(model, 0, bytes);
    model->references = 1;
    model->forks = forks;
    pthread_rwlockattr_t kind;
    pthread_rwlockattr_init(&kind);
#ifdef __GLIBC__ /* Or a training step would wait for as long as predictions overlap. */
    pthread_rwlockattr_setkind_np(&kind, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
#endif
    pthread_rwlock_init(&model->lock, &kind);
    int64_t unused[2];
    tgRuntime(unused, unused + 1, model->table, NULL, NULL);
    model->table[HOST] = (int64_t)report;
    model->table[POLL] = (int64_t)carryOn;
    model->table[THREADS] = threads ? threads : cores();
    tell(model, RESET);
    int status = load(model, path);
    if (status) tgDestroy(model);
    else *result = model;
    return status;
}

void tgDestroy(void *instance) {
    Model *model = instance;
    if (!model) return;
    followFork(model);
    tell(model, STOP);
    pthread_rwlock_destroy(&model->lock);
    free(model->file);
    letGo(model);
}

/* Calls */

static Array *member(const void *all, const TgTensor *tensor) { return (Array *)((char *)all + tensor->offset); }

/* Checks an input, and notes the run-time sizes that it gives. Those not yet known are -1. */
static int checkInput(const TgSignature *signature, const TgTensor *input, const void *inputs, int64_t *sizes) {
    if (!input->rank) return OK;
    const Array *given = member(inputs, input);
    int64_t bytes = byteCount(input->itemsize, input->rank, given->shape), known = -1;
    int fits = bytes >= 0;
    for (int axis = 0; fits && axis < input->rank; axis++) {
        int64_t wanted = input->dims[axis], size = given->shape[axis];
        if (wanted < 0 && sizes[-1 - wanted] < 0) sizes[-1 - wanted] = size;
        fits = size == (wanted < 0 ? sizes[-1 - wanted] : wanted);
        if (!fits && wanted < 0) known = sizes[-1 - wanted];
    }
    if (!fits) {
        (void)FAIL(0, "The input %s of %s must be %s, but has shape [", input->name, signature->key, input->type);
        for (int axis = 0; axis < input->rank; axis++)
            append(message, axis ? ", %" PRId64 : "%" PRId64, given->shape[axis]);
        append(message, known < 0 ? "]." : "], where an earlier axis of that name has size %" PRId64 ".", known);
        return BAD_ARGUMENT;
    }
    if (bytes && !given->data)
        return FAIL(BAD_ARGUMENT, "The input %s of %s has no data.", input->name, signature->key);
    return OK;
}

/* An array gets a block of its own: the program's if nothing else holds it, or else a copy. */
static int deliver(Model *model, const TgTensor *output, void *outputs, void **arguments, Block *blocks,
                   int64_t *sizes) {
    Array *array = member(outputs, output);
    int64_t header = headerBytes(output->rank);
    Block block = output->argument < 0 ? blocks[-1 - output->argument] : NULL;
    char *data = block ? (char *)block + header : arguments[output->argument];
    if (!output->rank) {
        memcpy(array, data, output->itemsize);
        return OK;
    }
    for (int axis = 0; axis < output->rank; axis++) {
        int64_t size = block ? block[DIMS + axis] : output->dims[axis];
        array->shape[axis] = size < 0 ? sizes[-1 - size] : size;
    }
    if (block && block[REFERENCES] == 1) {
        block[REFERENCES]++;
    } else {
        int64_t bytes = byteCount(output->itemsize, output->rank, array->shape);
        if (!(block = allocate(model, header + bytes))) return OUT_OF_MEMORY;
        if (bytes) memcpy((char *)block + header, data, bytes);
    }
    block[EXTRA] = (int64_t)model;
    __atomic_add_fetch(&model->references, 1, __ATOMIC_RELAXED);
    array->data = (char *)block + header;
    return OK;
}

int tgCall(void *instance, const TgSignature *signature, const void *inputs, void *outputs) {
    Model *model = instance;
    if (outputs) memset(outputs, 0, signature->structBytes);
    if (!model || (signature->inputCount && !inputs) || (signature->outputCount && !outputs))
        return FAIL(BAD_ARGUMENT, "The model, the inputs or the outputs of %s are null.", signature->key);
    int64_t sizes[signature->sizeCount + 1], ended = NO_MEMORY;
    void *arguments[signature->argumentCount + 1], *unused;
    Block blocks[signature->outputCount + 1];
    memset(sizes, -1, sizeof sizes);
    memset(blocks, 0, sizeof blocks);
    for (int k = 0; k < signature->inputCount; k++)
        if (checkInput(signature, signature->inputs + k, inputs, sizes)) return BAD_ARGUMENT;

    Block results = allocate(model, ALIGNMENT + signature->resultBytes);
    if (!results) return FAIL(OUT_OF_MEMORY, "Out of memory.");
    for (int k = 0; k < signature->argumentCount; k++) {
        size_t index = signature->arguments[k].index;
        switch (signature->arguments[k].kind) {
        case TgInput:
            arguments[k] = member(inputs, signature->inputs + index);
            if (signature->inputs[index].rank) arguments[k] = ((Array *)arguments[k])->data;
            break;
        case TgVariable: arguments[k] = model->variables[index]; break;
        case TgSize: arguments[k] = sizes + index; break;
        case TgConstant: arguments[k] = (char *)tgConstants + index; break;
        case TgResult: arguments[k] = (char *)results + ALIGNMENT + index; break;
        }
    }
    arguments[signature->argumentCount] = blocks;

    Call call = {signature, message, OK};
    followFork(model);
    (signature->writes ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&model->lock);
    signature->program(&ended, &unused, model->table, arguments, &call);
    pthread_rwlock_unlock(&model->lock);

    int status = call.status ? call.status : ended ? OUT_OF_MEMORY : OK;
    for (int k = 0; !status && k < signature->outputCount; k++)
        status = deliver(model, signature->outputs + k, outputs, arguments, blocks, sizes);
    for (int k = 0; k < signature->outputCount; k++) release(model, blocks[k]);
    release(model, results);
    if (status) tgFree(signature, outputs);
    if (status == OUT_OF_MEMORY) return FAIL(status, "Out of memory: a tensor of %s is too large.", signature->key);
    return status;
}

void tgFree(const TgSignature *signature, void *outputs) {
    if (!outputs) return;
    for (const TgTensor *output = signature->outputs; output < signature->outputs + signature->outputCount; output++) {
        Array *array = member(outputs, output);
        if (!output->rank || !array->data) continue;
        Block block = (Block)(array->data - headerBytes(output->rank));
        Model *model = (Model *)block[EXTRA];
        release(model, block);
        letGo(model);
    }
    memset(outputs, 0, signature->structBytes);
}
